#pragma once

#include <cstddef>
#include <deque>
#include <optional>
#include <queue>
#include <vector>

#include "core/internal/step_planner.hpp"
#include "policies/compacting/gaps.hpp"
#include "policies/compacting/segment_use.hpp"

namespace berth::detail {

/// Packs a large space in *steps*, each of which looks at a few hundred ranges. Other calls may come between.
///
/// A *pass* walks the segments in order. Each block goes into a hole that the pass has left behind, or else
/// slides down. The walk goes on only over blocks that are where they belong, so it needs no word of which
/// moves were made. Passes follow until one finds nothing to move. Since other calls may never stop, they
/// also end once two have been *overtaken* by such calls.
///
/// In a space that grows, a pass that only measures comes first, and puts the segments that must stay before
/// the fullest. So the last ones are emptied.
class SteppedPacker {
 public:
  /// `source` is null unless the space grows.
  SteppedPacker(Space& space, SegmentSource* source) : space_(space), source_(source) {}

  [[nodiscard]] PlanStep plan_step(const BlockView& blocks, std::uint64_t version);
  /// The next step begins anew.
  void forget() noexcept;

 private:
  /// A range that the walk has passed. Its record may have been reused since.
  struct Mark {
    const Range* range;
    std::size_t offset;
  };
  struct PassedHole {
    std::size_t size;
    std::size_t order;  ///< For ties.
    const Range* range;

    [[nodiscard]] bool operator<(const PassedHole& other) const noexcept {
      return std::pair(size, other.order) < std::pair(other.size, order);
    }
  };

  struct LargestFirst : std::priority_queue<PassedHole, std::deque<PassedHole>> {
    void clear() noexcept { c.clear(); }
  };

  void start_round();
  void rank_segments();
  void start_pass(std::size_t first_segment) noexcept;
  /// Returns whether all is packed.
  [[nodiscard]] bool end_pass();
  [[nodiscard]] bool add_refuge();

  /// Returns whether the segment is finished.
  [[nodiscard]] bool walk(SegmentUse& use, const BlockView& blocks, std::size_t& ranges_left, MovePlan& plan);
  [[nodiscard]] const Range& resume(const SegmentUse& use) noexcept;
  /// Returns false if the block stays.
  [[nodiscard]] bool plan_move(const Range& block, const BlockView& blocks, Gap& room, Gaps& gaps,
                               MovePlan& plan);
  void pass_block(const Range& block);
  void pass_hole(const Range& hole);
  /// Takes holes from those that are behind into `gaps`, until one takes the block or none can.
  [[nodiscard]] std::optional<Move> fill(const Range& block, std::size_t alignment, Gaps& gaps);
  [[nodiscard]] bool is_behind(const Range& range) const noexcept;

  Space& space_;
  SegmentSource* source_;
  std::vector<SegmentUse> order_;  ///< Empty between rounds. A round is the passes that share one order.
  std::vector<std::size_t> rank_;  ///< In that order, by segment.
  std::size_t current_ = 0;
  std::size_t passed_offset_ = 0;
  std::deque<Mark> trail_;  ///< The latest last.
  std::size_t blocks_passed_ = 0;
  LargestFirst behind_;
  std::vector<PassedHole> drawn_;  ///< For this step.
  std::uint64_t version_ = 0;
  std::size_t overtaken_passes_ = 0;
  bool is_overtaken_ = false;
  bool is_measuring_ = false;
  bool has_pass_moved_ = false;
  bool has_round_moved_ = false;
  bool has_had_refuge_ = false;
};

}  // namespace berth::detail
