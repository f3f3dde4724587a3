#include <algorithm>

#include "policies/compacting/gaps.hpp"
#include "policies/compacting/planners.hpp"
#include "policies/compacting/segment_use.hpp"

namespace berth::detail {
namespace {

template <class Visitor>
void for_each_block(const Range& wall, Visitor visit) {
  for (const Range* range = &wall.after(); range->kind != Range::Kind::wall; range = &range->after()) {
    if (range->kind == Range::Kind::block) visit(*range);
  }
}

/// Slides a segment's blocks down or into `gaps`, and adds to those what room is left.
void pack(const Segment& segment, const Range& wall, const BlockView& blocks, Gaps& gaps, MovePlan& plan) {
  Gap room{segment, 0, segment.size, &wall};
  for_each_block(wall, [&](const Range& block) {
    const Mobility mobility = blocks.mobility(block.block);
    const std::size_t alignment = blocks.alignment(block.block);
    std::size_t offset = segment.aligned(room.begin, alignment);
    if (mobility != Mobility::movable) {
      const bool would_move = offset < block.offset || block.size <= gaps.largest();
      if (mobility == Mobility::pinned && would_move) plan.pinned.push_back(block.block);
      offset = block.offset;
    } else if (const std::optional<Move> move = gaps.fill(block, alignment)) {
      plan.moves.push_back(*move);
      return gaps.commit();
    }
    gaps.add({segment, room.begin, offset, room.anchor});
    room.begin = offset;
    const Move slide = room.push(block, alignment);
    if (offset != block.offset) plan.moves.push_back(slide);
  });
  gaps.add(room);
}

class Emptier {
 public:
  Emptier(Space& space, const BlockView& blocks, Refuge* refuge)
      : space_(space), blocks_(blocks), refuge_(refuge) {}

  MovePlan plan() && {
    const std::vector<SegmentUse> segments = survey();
    std::size_t used_later = 0;
    for (const SegmentUse& segment : segments) used_later += segment.used;

    std::vector<SegmentUse> wasteful;
    for (const SegmentUse& segment : segments) {
      used_later -= segment.used;
      if (try_to_empty(segment)) continue;
      refuge_ != nullptr&& segment.is_wasteful(used_later) ? wasteful.push_back(segment) : keep(segment);
    }
    if (!wasteful.empty()) add_segment_for(wasteful, *refuge_);
    for (const SegmentUse& segment : wasteful) {
      if (!try_to_empty(segment)) keep(segment);
    }
    return std::move(plan_);
  }

 private:
  [[nodiscard]] std::vector<SegmentUse> survey() const {
    std::vector<SegmentUse> segments;
    space_.for_each_segment([&](const Segment& segment, const Range& wall) {
      SegmentUse use{segment, &wall, 0, refuge_ == nullptr || refuge_->segment != segment.id};
      for_each_block(wall, [&](const Range& block) { use.add(block, blocks_, space_.alignment()); });
      if (use.used != 0) segments.push_back(use);
    });
    SegmentUse::put_in_order(segments);
    return segments;
  }

  /// Moves all of a segment's blocks into the kept segments, or none.
  [[nodiscard]] bool try_to_empty(const SegmentUse& segment) {
    if (!segment.can_empty) return false;
    std::vector<const Range*> leaving;
    for_each_block(*segment.wall, [&](const Range& block) { leaving.push_back(&block); });
    std::ranges::stable_sort(leaving, std::greater(), &Range::size);

    const std::size_t moves_before = plan_.moves.size();
    for (const Range* block : leaving) {
      const std::optional<Move> move = kept_room_.fill(*block, blocks_.alignment(block->block));
      if (!move) {
        kept_room_.roll_back();
        plan_.moves.resize(moves_before);
        return false;
      }
      plan_.moves.push_back(*move);
    }
    kept_room_.commit();
    return true;
  }

  /// Its blocks stay within it: moving some of them elsewhere would release nothing.
  void keep(const SegmentUse& segment) {
    Gaps own;
    pack(segment.segment, *segment.wall, blocks_, own, plan_);
    kept_room_.add_all(own);
  }

  void add_segment_for(const std::vector<SegmentUse>& wasteful, Refuge& refuge) {
    std::size_t used = 0;
    for (const SegmentUse& segment : wasteful) used += segment.used;
    const std::optional<Segment> segment = refuge.source.acquire(align_up(used, Growth::granule));
    if (!segment) return;
    kept_room_.add({*segment, 0, segment->size, &space_.add_segment(*segment, refuge.source)});
    refuge.segment = segment->id;
  }

  Space& space_;
  const BlockView& blocks_;
  Refuge* refuge_;
  Gaps kept_room_;
  MovePlan plan_;
};

}  // namespace

MovePlan plan_packing(const Space& space, const BlockView& blocks) {
  MovePlan plan;
  Gaps gaps;
  space.for_each_segment(
      [&](const Segment& segment, const Range& wall) { pack(segment, wall, blocks, gaps, plan); });
  return plan;
}

MovePlan plan_emptying(Space& space, const BlockView& blocks, Refuge* refuge) {
  MovePlan plan = Emptier(space, blocks, refuge).plan();
  if (!plan.moves.empty() || refuge == nullptr || !refuge->segment) return plan;
  refuge->segment.reset();  // It has all that it will get, and is now judged like any other.
  return Emptier(space, blocks, refuge).plan();
}

}  // namespace berth::detail
