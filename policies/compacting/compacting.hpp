#pragma once

#include <berth/registry.hpp>

namespace berth::detail {

/// `compacting`: moves bound blocks, so that a request fails only if the bytes are not there or blocks that
/// cannot move split them.
///
/// Good for running close to the peak of live bytes. Bad with raw pointers and long-held pins, which it can
/// only work around, and where a request must never wait for a copy.
[[nodiscard]] PolicyInfo compacting_policy();

}  // namespace berth::detail
