#include "policies/support/space.hpp"

// The members of Space that move a block's record.

namespace berth::detail {
namespace {

/// How far a destination may have drifted from its anchor, through other threads' allocations.
constexpr std::size_t most_steps_from_anchor = 8;

}  // namespace

std::optional<Placement> Space::begin_move(const Move& move) {
  ranges_.reserve(spare_wanted_ + ranges_per_step);
  Range& block = Range::of(move.from);
  if (!relocate(block, move.to, Range::of(move.to), most_steps_from_anchor)) return std::nullopt;
  spare_wanted_ += ranges_per_step;
  return block.placement();
}

void Space::end_moves(std::span<const Move> moves, std::size_t copied) noexcept {
  for (std::size_t count = moves.size(); count > copied; --count) {
    const Placement& origin = moves[count - 1].from;
    [[maybe_unused]] const bool undone =
        relocate(Range::of(origin), origin, *segments_[origin.segment].wall, unlimited);
    assert(undone);
  }
  while (Range* const range = vacated_.first()) {
    vacated_.remove(*range);
    make_hole(*range);
  }
  spare_wanted_ = ranges_per_step;
}

bool Space::relocate(Range& block, const Placement& to, Range& anchor, std::size_t most_steps) noexcept {
  // The anchor's record may have been reused since the plan. Any range before the destination will do.
  if (anchor.kind == Range::Kind::spare || anchor.segment != to.segment || anchor.offset > to.offset)
    return false;
  Range* first = &anchor;
  for (std::size_t steps = 0; first->end() <= to.offset; ++steps) {
    first = &first->after();
    if (first->kind == Range::Kind::wall || steps == most_steps) return false;
  }
  const std::size_t end = to.offset + block.size;
  for (const Range* range = first;; range = &range->after()) {
    if (range->kind != Range::Kind::hole && range->kind != Range::Kind::vacated && range != &block)
      return false;
    if (range->end() >= end) break;
  }

  Range& old_place = link(block, Range::Kind::vacated, block.segment, block.offset, block.size);
  file(old_place);
  block.leave_order();
  block.segment = to.segment;
  block.offset = to.offset;
  insert_into_free(first == &block ? old_place : *first, block);
  return true;
}

void Space::insert_into_free(Range& first, Range& block) noexcept {
  Range* next = &first;
  if (first.offset < block.offset) {
    file(link(first, first.kind, first.segment, first.offset, block.offset - first.offset));
  }
  block.enter_before(first);
  for (std::size_t covered = block.offset; covered < block.end();) {
    Range& range = *std::exchange(next, &next->after());
    covered = range.end();
    unfile(range);
    if (covered <= block.end()) {
      unlink(range);
    } else {
      range.offset = block.end();
      range.size = covered - block.end();
      file(range);
    }
  }
}

void Space::file(Range& range) noexcept {
  range.kind == Range::Kind::hole ? holes_.insert(range) : void(vacated_.add(range));
}

void Space::unfile(Range& range) noexcept {
  range.kind == Range::Kind::hole ? holes_.erase(range) : void(vacated_.remove(range));
}

}  // namespace berth::detail
