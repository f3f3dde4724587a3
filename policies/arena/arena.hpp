#pragma once

#include <berth/registry.hpp>

namespace berth::detail {

/// `arena`: all memory is taken once, up front, and blocks are placed in it in O(1).
///
/// Good for a known budget, steady latency and machines with no heap to spare. Bad when the budget is not
/// known, or when long-lived blocks come to stand between holes, for nothing moves.
[[nodiscard]] PolicyInfo arena_policy();

}  // namespace berth::detail
