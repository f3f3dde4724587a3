#pragma once

#include <berth/placement.hpp>

#include "policies/support/space.hpp"

namespace berth::detail {

/// Plans the cheapest moves that it can find which open a hole for `request`.
///
/// It picks the window of neighbouring ranges with the fewest live bytes, evacuates its blocks into holes
/// outside, and slides only the rest. The plan is empty if blocks that cannot move split the free space.
/// O(blocks + holes log holes).
[[nodiscard]] MovePlan plan_hole(const Space& space, const Request& request, const BlockView& blocks);

}  // namespace berth::detail
