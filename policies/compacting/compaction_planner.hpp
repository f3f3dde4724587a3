#pragma once

#include <berth/placement.hpp>

#include "policies/support/space.hpp"

namespace berth::detail {

/// Plans packing every movable block towards the start of the first segment. The room in front of a block
/// that cannot move is filled with later blocks that fit. O(blocks).
[[nodiscard]] MovePlan plan_packing(const Space& space, const BlockView& blocks);

/// Plans emptying as many segments as it can, sparsest first, and packing the rest. Given a `source`, it may
/// add one tight segment to `space`, for blocks that would otherwise hold mostly empty ones.
[[nodiscard]] MovePlan plan_emptying(Space& space, const BlockView& blocks, SegmentSource* source);

}  // namespace berth::detail
