#pragma once

#include <algorithm>
#include <vector>

#include <berth/policy.hpp>

#include "policies/support/growth.hpp"
#include "policies/support/invariant.hpp"

namespace berth::detail {

/// `arena:mode=bump`: each block goes after the one before, and the arena starts again when its last block
/// is freed. Good for one step's scratch. Bad if any block outlives the step, for then nothing is reused.
class BumpPolicy final : public Policy {
 public:
  BumpPolicy(SegmentSource& source, std::size_t max_blocks)
      : segments_(acquire_whole_capacity(source)), max_blocks_(max_blocks) {}

  [[nodiscard]] PolicyTraits traits() const override { return {.max_blocks = max_blocks_}; }

  std::optional<Placement> place(const Request& request) override {
    for (std::size_t index = current_; index < segments_.size(); ++index) {
      const Segment& segment = segments_[index];
      const std::size_t offset = segment.aligned(index == current_ ? top_ : 0, request.alignment);
      if (offset > segment.size || request.size > segment.size - offset) continue;
      current_ = index;
      top_ = offset + request.size;
      ++live_blocks_;
      return Placement{.size = request.size, .offset = offset, .segment = segment.id};
    }
    return std::nullopt;
  }

  void release(const Placement& /*placement*/) override {
    if (--live_blocks_ == 0) current_ = top_ = 0;
  }

  std::optional<Placement> resize(const Placement& placement, std::size_t size) override {
    const Segment& segment = segments_[current_];
    const bool is_top = placement.segment == segment.id && placement.offset + placement.size == top_;
    if (size > (is_top ? segment.size - placement.offset : placement.size)) return std::nullopt;
    if (is_top) top_ = placement.offset + size;
    return Placement{.size = size, .offset = placement.offset, .segment = placement.segment};
  }

  /// What lies behind the top is not free until the arena starts again.
  [[nodiscard]] std::optional<std::size_t> largest_free(const BlockView& /*blocks*/) const override {
    const std::size_t next = current_ + 1 < segments_.size() ? segments_[current_ + 1].size : 0;
    return std::max(segments_[current_].size - top_, next);
  }

  void verify(std::span<const Placement> held) const override {
    require_invariant(held.size() == live_blocks_, "its count of blocks is not the core's");
    for (const Placement& block : held) {
      require_invariant(block.segment != segments_[current_].id || block.offset + block.size <= top_,
                        "a block lies above the top");
    }
  }

 private:
  std::vector<Segment> segments_;
  std::size_t max_blocks_;
  std::size_t current_ = 0;
  std::size_t top_ = 0;
  std::size_t live_blocks_ = 0;
};

}  // namespace berth::detail
