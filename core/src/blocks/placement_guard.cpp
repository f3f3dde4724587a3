#include "core/src/blocks/placement_guard.hpp"

#include <algorithm>

#include "core/internal/text.hpp"

namespace berth::detail {
namespace {

bool overlap(const Placement& one, const Placement& other) {
  return one.segment == other.segment && one.offset < other.offset + other.size &&
         other.offset < one.offset + one.size;
}

bool same_start(const Placement& one, const Placement& other) {
  return one.segment == other.segment && one.offset == other.offset;
}

std::string describe(const Placement& range) {
  return std::to_string(range.size) + " bytes at offset " + std::to_string(range.offset) + " of segment " +
         std::to_string(range.segment);
}

}  // namespace

template <class Call>
[[gnu::always_inline]] inline auto PlacementGuard::ask(Call call) const {
  try {
    return call();
  } catch (const Error&) {
    throw;
  } catch (const std::bad_alloc&) {
    throw;
  } catch (const std::exception& error) {
    refuse("threw: " + printable(error.what()));
  } catch (...) {
    refuse("threw something that is not a std::exception");
  }
}

PlacementGuard::PlacementGuard(const PolicyInfo& info, const Options& options, SegmentTable& segments,
                               BlockTable& blocks)
    : name_(info.name), segments_(segments), blocks_(blocks.main()) {
  policy_ = ask([&] { return info.make(options, static_cast<SegmentSource&>(*this)); });
  if (policy_ == nullptr) refuse("has a factory that returned null");
}

PlacementGuard::~PlacementGuard() {
  // The policy may release its segments as it ends, leaked blocks or not.
  is_ending_ = true;
  policy_.reset();
}

PolicyTraits PlacementGuard::traits() const {
  return ask([&] { return policy_->traits(); });
}

template <class Call>
[[gnu::always_inline]] inline std::optional<Placement> PlacementGuard::accept(const Request& request,
                                                                              Call call) {
  TakenMap::Place& record = taken_.record_for(request.block);
  std::optional<Placement> placement = ask(call);
  if (!placement) return placement;
  // A gap is inside a segment.
  TakenMap::Place* before = taken_.guess_place_before(*placement);
  if (before == nullptr || placement->size < request.size || !in_flight_.empty() ||
      !segments_.is_aligned_and_mapped(*placement, request.alignment)) [[unlikely]] {
    before = &check_new(*placement, request);
  }
  taken_.insert(record, *placement, *before);
  return placement;
}

std::optional<Placement> PlacementGuard::place(const Request& request) {
  return accept(request, [&] { return policy_->place(request); });
}

std::optional<Placement> PlacementGuard::grow(const Request& request) {
  return accept(request, [&] { return policy_->grow(request); });
}

void PlacementGuard::release(const Placement& placement) {
  // The table has usually just dropped the block.
  const Block* const dropped = blocks_.next_spare();
  taken_.erase(taken_.at(placement, dropped != nullptr ? dropped->id : 0));
  ask([&] { policy_->release(placement); });
}

void PlacementGuard::trim(std::size_t bytes) {
  ask([&] { policy_->trim(bytes); });
}

std::optional<Placement> PlacementGuard::resize(const Placement& placement, std::size_t size) {
  const std::optional<Placement> resized = ask([&] { return policy_->resize(placement, size); });
  if (!resized) return resized;
  if (!same_start(*resized, placement)) refuse(*resized, "is not where the resized block stands");
  check_bounds(*resized, size, alignment());
  check_free(*resized, &placement, false);
  taken_.at(placement, 0).end = placement.offset + resized->size;
  return resized;
}

std::optional<std::size_t> PlacementGuard::largest_free(const BlockView& blocks) const {
  return ask([&] { return policy_->largest_free(blocks); });
}

void PlacementGuard::end_step() {
  ask([&] { policy_->end_step(); });
}

void PlacementGuard::verify(std::span<const Placement> held) const {
  if (held.size() != taken_.size()) refuse("and the core disagree on the number of blocks");
  ask([&] { policy_->verify(held); });
}

MovePlan PlacementGuard::plan_compaction(const BlockView& blocks) {
  return accept(ask([&] { return policy_->plan_compaction(blocks); }), blocks);
}

MovePlan PlacementGuard::plan_hole(const Request& request, const BlockView& blocks) {
  return accept(ask([&] { return policy_->plan_hole(request, blocks); }), blocks);
}

std::optional<Placement> PlacementGuard::begin_move(const Move& move) {
  if (in_flight_.size() == in_flight_.capacity()) in_flight_.reserve(2 * in_flight_.size() + 1);
  const std::optional<Placement> to = ask([&] { return policy_->begin_move(move); });
  if (!to) return to;
  if (!same_start(*to, move.to) || to->size != move.to.size)
    refuse(*to, "is not the destination that it planned");
  check_bounds(*to, move.from.size, 1);
  check_free(*to, &move.from, true);
  in_flight_.push_back({move.block, move.from, *to});
  return to;
}

void PlacementGuard::end_moves(std::span<const Move> moves, std::size_t copied) {
  for (const Move& move : moves.first(copied)) {
    TakenMap::Place& place = taken_.at(move.from, move.block);
    taken_.erase(place);
    taken_.insert(place, move.to, taken_.last_below(move.to.segment, move.to.offset));
  }
  in_flight_.clear();
  ask([&] { policy_->end_moves(moves, copied); });
}

void PlacementGuard::release(SegmentId segment) {
  // Only on failure: giving a segment back must not need the heap.
  const auto title = [&] { return "released segment " + std::to_string(segment); };
  if (!taken_.has_segment(segment)) refuse(title() + ", which it does not hold");
  const auto is_target = [&](const Move& move) { return move.to.segment == segment; };
  if ((taken_.has_places_in(segment) && !is_ending_) ||
      std::any_of(in_flight_.begin(), in_flight_.end(), is_target)) {
    refuse(title() + ", which holds a live block");
  }
  taken_.remove_segment(segment);
  segments_.release(segment);
}

std::optional<Segment> PlacementGuard::note(const std::optional<Segment>& segment) {
  if (!segment) return segment;
  AtExit give_back([&] { segments_.release(segment->id); });
  taken_.add_segment(*segment);
  give_back.cancel();
  return segment;
}

void PlacementGuard::unmap(const Pages& pages) {
  if (taken_.has_segment(pages.segment) && !is_ending_)
    check_free({pages.size, pages.offset, pages.segment}, nullptr, false, "unmap");
  segments_.unmap(pages);
}

void PlacementGuard::remap(const Pages& to, const Pages& from) {
  if (taken_.has_segment(from.segment) && !is_ending_)
    check_free({from.size, from.offset, from.segment}, nullptr, false, "remap");
  segments_.remap(to, from);
}

[[gnu::noinline]] TakenMap::Place& PlacementGuard::check_new(const Placement& placement,
                                                             const Request& request) {
  check_bounds(placement, request.size, request.alignment);
  return check_free(placement, nullptr, false);
}

MovePlan PlacementGuard::accept(MovePlan plan, const BlockView& blocks) const {
  for (const Move& move : plan.moves) {
    if (move.to.size != move.from.size)
      refuse(move.to, "differs in size from the block that is to move there");
    check_bounds(move.to, move.from.size, blocks.alignment(move.block));
  }
  return plan;
}

void PlacementGuard::check_bounds(const Placement& placement, std::size_t size, std::size_t alignment) const {
  if (placement.size < size) refuse(placement, "is smaller than the " + std::to_string(size) + " asked for");
  if (!taken_.has_segment(placement.segment) || !segments_.admits(placement, 1))
    refuse(placement, "is not inside a segment that it holds, on pages that are mapped");
  if (!segments_.admits(placement, alignment))
    refuse(placement, "is not aligned to " + std::to_string(alignment));
}

TakenMap::Place& PlacementGuard::check_free(const Placement& placement, const Placement* replaced,
                                            bool is_move, const char* page_call) {
  const auto refuse_for = [&](const std::string& held) {
    if (page_call == nullptr) refuse(placement, "overlaps " + held);
    refuse(std::string("asked to ") + page_call + " " + describe(placement) + ", which hold " + held);
  };
  for (const Move& move : in_flight_) {
    if (overlap(placement, move.to)) refuse_for("the destination of a move");
  }
  // Blocks are disjoint, so those that overlap come just before the first one past the end.
  TakenMap::Place& last = taken_.last_below(placement.segment, placement.offset + placement.size);
  for (const TakenMap::Place* place = &last; !place->is_border(); place = place->previous) {
    const Placement block = place->placement();
    if (!overlap(placement, block)) break;
    const auto is_leaving = [&](const Move& move) { return same_start(move.from, block); };
    if (replaced != nullptr && same_start(*replaced, block)) continue;
    if (is_move && std::any_of(in_flight_.begin(), in_flight_.end(), is_leaving)) continue;
    refuse_for("the live block at offset " + std::to_string(block.offset));
  }
  return last;
}

void PlacementGuard::refuse(const std::string& fault) const {
  throw Error(ErrorCode::policy_failure, "policy " + quote(name_) + " " + fault);
}

void PlacementGuard::refuse(const Placement& placement, const std::string& fault) const {
  refuse("gave " + describe(placement) + ", which " + fault);
}

}  // namespace berth::detail
