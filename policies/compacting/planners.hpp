#pragma once

#include <optional>

#include <berth/placement.hpp>

#include "policies/compacting/sample.hpp"

namespace berth::detail {

/// Up to this many ranges, a plan looks at all of them, which takes up to 0.2 ms.
inline constexpr std::size_t most_ranges_surveyed = 4096;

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

enum class Effort : std::uint8_t { cheap, any };

/// Plans the cheapest moves that it can find which open a hole for `request`.
///
/// It picks the window of neighbouring ranges with the fewest live bytes, evacuates its blocks into holes
/// outside, and slides only the rest. If no window will do, it plans a full packing, to be asked again after.
/// In a large space it looks at a sample, and at a larger one only if that has no such window.
[[nodiscard]] MovePlan plan_hole(const Space& space, const Request& request, const BlockView& blocks,
                                 Sampler& sampler, Effort effort);

}  // namespace berth::detail
