#pragma once

#include <berth/placement.hpp>

#include "policies/support/space.hpp"

namespace berth::detail {

/// Plans the cheapest moves that it can find which open a hole for `request`.
///
/// It picks the window of neighbouring ranges with the fewest live bytes, evacuates its blocks into holes
/// outside, and slides only the rest. If no window will do, it plans a full packing, to be asked again after.
/// O(blocks + holes log holes).
[[nodiscard]] MovePlan plan_hole(const Space& space, const Request& request, const BlockView& blocks);

}  // namespace berth::detail
