#pragma once

#include <optional>

#include <berth/placement.hpp>

#include "policies/support/space.hpp"

namespace berth::detail {

/// Plans packing every movable block towards the start of the first segment. The room in front of a block
/// that cannot move is filled with later blocks that fit. O(blocks).
[[nodiscard]] MovePlan plan_packing(const Space& space, const BlockView& blocks);

/// Where blocks go that would otherwise hold mostly empty segments.
struct Refuge {
  SegmentSource& source;
  /// The tight segment that was last taken for them. It outlives a plan, for while it is being filled it
  /// looks as wasteful as those that it replaces.
  std::optional<SegmentId> segment{};
};

/// Plans emptying as many segments as it can, sparsest first, and packing the rest. Given a `refuge`, it may
/// add one segment to `space`.
[[nodiscard]] MovePlan plan_emptying(Space& space, const BlockView& blocks, Refuge* refuge);

/// Plans the cheapest moves that it can find which open a hole for `request`.
///
/// It picks the window of neighbouring ranges with the fewest live bytes, evacuates its blocks into holes
/// outside, and slides only the rest. If no window will do, it plans a full packing, to be asked again after.
/// O(blocks + holes log holes).
[[nodiscard]] MovePlan plan_hole(const Space& space, const Request& request, const BlockView& blocks);

}  // namespace berth::detail
