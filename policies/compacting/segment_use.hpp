#pragma once

#include <algorithm>
#include <vector>

#include "policies/support/growth.hpp"

namespace berth::detail {

/// What decides whether a segment should be emptied.
struct SegmentUse {
  Segment segment;
  const Range* wall;
  std::size_t used = 0;  ///< With the worst padding for alignment, so that a copy of this size always fits.
  bool can_empty = true;

  void add(const Range& block, const BlockView& blocks, std::size_t least_alignment) {
    used += block.size + blocks.alignment(block.block) - least_alignment;
    can_empty = can_empty && blocks.mobility(block.block) == Mobility::movable;
  }
  /// The segments that must stay come first, and then the fullest.
  static void put_in_order(std::vector<SegmentUse>& segments) {
    std::ranges::stable_sort(segments, {},
                             [](const SegmentUse& use) { return std::pair(use.can_empty, -use.density()); });
  }
  [[nodiscard]] double density() const noexcept {
    return static_cast<double>(used) / static_cast<double>(segment.size);
  }
  /// Whether a segment cut to size would save a quarter of this one, if it held `more` bytes too.
  [[nodiscard]] bool is_wasteful(std::size_t more) const noexcept {
    return can_empty && align_up(used + more, Growth::granule) <= segment.size - segment.size / 4;
  }
};

}  // namespace berth::detail
