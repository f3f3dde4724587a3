#include "policies/compacting/stepped_packer.hpp"

#include <algorithm>

#include "core/internal/at_exit.hpp"

namespace berth::detail {
namespace {

/// Some tens of microseconds, even if each is a miss of the cache.
constexpr std::size_t ranges_in_a_step = 256;
/// The walk finds its place again as long as one of its marks is still there.
constexpr std::size_t marks_kept = 16;
constexpr std::size_t blocks_between_marks = 16;
/// The first may have begun long ago, before the frees that the caller has in mind.
constexpr std::size_t most_overtaken_passes = 2;

}  // namespace

PlanStep SteppedPacker::plan_step(const BlockView& blocks, std::uint64_t version) {
  AtExit on_failure([this] { forget(); });
  if (std::exchange(version_, version) != version && !order_.empty()) is_overtaken_ = true;
  if (order_.empty()) start_round();
  PlanStep step;
  for (std::size_t ranges_left = ranges_in_a_step; ranges_left != 0 && step.plan.moves.empty();) {
    if (current_ == order_.size()) {
      step.is_last = end_pass();
      if (step.is_last) break;
    }
    SegmentUse& use = order_[current_];
    if (space_.has_segment(use.segment.id) && !walk(use, blocks, ranges_left, step.plan)) continue;
    ++current_;
    passed_offset_ = 0;
    trail_.clear();
  }
  has_pass_moved_ = has_pass_moved_ || !step.plan.moves.empty();
  if (!step.is_last) on_failure.cancel();
  return step;
}

void SteppedPacker::forget() noexcept {
  order_.clear();
  start_pass(0);
  overtaken_passes_ = 0;
  is_overtaken_ = has_had_refuge_ = false;
}

void SteppedPacker::start_round() {
  order_.clear();
  space_.for_each_segment([&](const Segment& segment, const Range& wall) {
    order_.push_back({segment, &wall});
  });
  rank_segments();
  is_measuring_ = source_ != nullptr;
  has_round_moved_ = false;
  start_pass(0);
}

void SteppedPacker::rank_segments() {
  rank_.clear();
  for (std::size_t rank = 0; rank < order_.size(); ++rank) {
    const SegmentId id = order_[rank].segment.id;
    rank_.resize(std::max<std::size_t>(rank_.size(), id + 1), unlimited);
    rank_[id] = rank;
  }
}

void SteppedPacker::start_pass(std::size_t first_segment) noexcept {
  current_ = first_segment;
  passed_offset_ = 0;
  trail_.clear();
  behind_.clear();
  drawn_.clear();
  has_pass_moved_ = false;
}

bool SteppedPacker::end_pass() {
  if (std::exchange(is_measuring_, false)) {
    std::erase_if(order_, [](const SegmentUse& use) { return use.used == 0; });
    SegmentUse::put_in_order(order_);
    rank_segments();
    start_pass(0);
    return order_.empty();
  }
  if (std::exchange(is_overtaken_, false) && ++overtaken_passes_ < most_overtaken_passes) {
    start_round();
    return false;
  }
  if (overtaken_passes_ < most_overtaken_passes) {
    if (has_pass_moved_) {
      has_round_moved_ = true;
      start_pass(0);
      return false;
    }
    if (has_round_moved_ && source_ != nullptr) {
      start_round();
      return false;
    }
  }
  return source_ == nullptr || !add_refuge();
}

bool SteppedPacker::add_refuge() {
  const SegmentUse last = order_.back();
  if (std::exchange(has_had_refuge_, true) || !last.is_wasteful(0) || !space_.has_segment(last.segment.id))
    return false;
  order_.reserve(order_.size() + 1);
  const std::optional<Segment> segment = source_->acquire(align_up(last.used, Growth::granule));
  if (!segment) return false;
  order_.back() = {*segment, &space_.add_segment(*segment, *source_)};
  order_.push_back(last);
  rank_segments();
  start_pass(order_.size() - 2);
  return true;
}

const Range& SteppedPacker::resume(const SegmentUse& use) noexcept {
  for (; !trail_.empty(); trail_.pop_back()) {
    const auto [range, offset] = trail_.back();
    if (range->kind == Range::Kind::block && range->segment == use.segment.id && range->offset == offset)
      return *range;
  }
  return space_.wall_of(use.segment.id);
}

bool SteppedPacker::walk(SegmentUse& use, const BlockView& blocks, std::size_t& ranges_left, MovePlan& plan) {
  const Segment& segment = space_.segment(use.segment.id);
  const Range& start = resume(use);
  Gap room{segment, start.end(), segment.size, &start};
  Gaps gaps;
  for (; !drawn_.empty(); drawn_.pop_back()) behind_.push(drawn_.back());
  for (const Range* range = &start.after(); ranges_left != 0; range = &range->after()) {
    --ranges_left;
    const bool is_settled = plan.moves.empty();
    if (range->kind == Range::Kind::wall) {
      if (is_settled) pass_hole(range->before());
      return is_settled;
    }
    if (range->kind != Range::Kind::block) continue;
    if (is_measuring_) {
      if (range->offset >= passed_offset_) use.add(*range, blocks, space_.alignment());
    } else if (plan_move(*range, blocks, room, gaps, plan)) {
      continue;
    }
    // The room in front of it shows as a hole once the moves are made, and later blocks should go there.
    if (!is_settled && room.begin < range->offset) break;
    if (is_settled) pass_block(*range);
    room = {segment, range->end(), segment.size, range};
  }
  return false;
}

bool SteppedPacker::plan_move(const Range& block, const BlockView& blocks, Gap& room, Gaps& gaps,
                              MovePlan& plan) {
  const Mobility mobility = blocks.mobility(block.block);
  const std::size_t alignment = blocks.alignment(block.block);
  const bool would_slide = room.segment.aligned(room.begin, alignment) < block.offset;
  const bool would_fill = !behind_.empty() && block.size <= behind_.top().size;
  if (mobility == Mobility::pinned && (would_slide || would_fill)) plan.pinned.push_back(block.block);
  if (mobility != Mobility::movable) return false;
  // In a space that grows, a block that leaves a segment that must stay releases nothing.
  const bool may_leave = source_ == nullptr || order_[current_].can_empty;
  std::optional<Move> move = may_leave ? fill(block, alignment, gaps) : std::nullopt;
  if (!move && would_slide) {
    gaps.add({room.segment, room.begin, room.segment.aligned(room.begin, alignment), room.anchor});
    move = room.push(block, alignment);
  }
  if (move) plan.moves.push_back(*move);
  return move.has_value();
}

void SteppedPacker::pass_block(const Range& block) {
  if (block.offset >= passed_offset_) pass_hole(block.before());
  passed_offset_ = std::max(passed_offset_, block.end());
  if (!trail_.empty() && ++blocks_passed_ % blocks_between_marks != 0) trail_.pop_back();
  if (trail_.size() == marks_kept) trail_.pop_front();
  trail_.push_back({&block, block.offset});
}

void SteppedPacker::pass_hole(const Range& hole) {
  if (hole.kind == Range::Kind::hole && !is_measuring_) behind_.push({hole.size, blocks_passed_, &hole});
}

std::optional<Move> SteppedPacker::fill(const Range& block, std::size_t alignment, Gaps& gaps) {
  std::optional<Move> move = gaps.fill(block, alignment);
  while (!move && drawn_.size() < ranges_in_a_step && !behind_.empty() && behind_.top().size >= block.size) {
    PassedHole passed = behind_.top();
    behind_.pop();
    const Range& hole = *passed.range;
    const auto is_same = [&](const PassedHole& other) { return other.range == &hole; };
    if (hole.kind != Range::Kind::hole || !is_behind(hole) || std::ranges::any_of(drawn_, is_same)) continue;
    if (std::exchange(passed.size, hole.size) != hole.size) {
      behind_.push(passed);
      continue;
    }
    drawn_.push_back(passed);
    gaps.add({space_.segment(hole.segment), hole.offset, hole.end(), &hole.before()});
    move = gaps.fill(block, alignment);
  }
  return move;
}

bool SteppedPacker::is_behind(const Range& range) const noexcept {
  const std::size_t rank = range.segment < rank_.size() ? rank_[range.segment] : unlimited;
  return rank < current_ || (rank == current_ && !trail_.empty() && range.offset < trail_.back().offset);
}

}  // namespace berth::detail
