#pragma once

#include <berth/registry.hpp>

namespace berth::detail {

/// `direct`: one backend call for each allocation and each free.
///
/// Good as a baseline, and with memory checkers, since a freed block is really gone. Bad at speed.
[[nodiscard]] PolicyInfo direct_policy();

}  // namespace berth::detail
