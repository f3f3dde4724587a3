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
auto PlacementGuard::ask(Call call) const {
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

PlacementGuard::PlacementGuard(const PolicyInfo& info, const Options& options, SegmentTable& segments)
    : name_(info.name), segments_(segments) {
  policy_ = ask([&] { return info.make(options, static_cast<SegmentSource&>(*this)); });
  if (policy_ == nullptr) refuse("has a factory that returned null");
}

PlacementGuard::~PlacementGuard() {
  // The policy may release its segments as it ends, leaked blocks or not.
  sizes_.clear();
  policy_.reset();
}

PolicyTraits PlacementGuard::traits() const {
  return ask([&] { return policy_->traits(); });
}

std::optional<Placement> PlacementGuard::place(const Request& request) {
  return accept(request, ask([&] { return policy_->place(request); }));
}

std::optional<Placement> PlacementGuard::grow(const Request& request) {
  return accept(request, ask([&] { return policy_->grow(request); }));
}

void PlacementGuard::release(const Placement& placement) {
  sizes_.erase({placement.segment, placement.offset});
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
  sizes_[{placement.segment, placement.offset}] = resized->size;
  return resized;
}

std::optional<std::size_t> PlacementGuard::largest_free(const BlockView& blocks) const {
  return ask([&] { return policy_->largest_free(blocks); });
}

void PlacementGuard::end_step() {
  ask([&] { policy_->end_step(); });
}

void PlacementGuard::verify(std::span<const Placement> held) const {
  if (held.size() != sizes_.size()) refuse("and the core disagree on the number of blocks");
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
  check_free(*to, &move.from, true);
  in_flight_.push_back({move.block, move.from, *to});
  return to;
}

void PlacementGuard::end_moves(std::span<const Move> moves, std::size_t copied) {
  for (const Move& move : moves.first(copied)) {
    auto node = sizes_.extract({move.from.segment, move.from.offset});
    node.key() = {move.to.segment, move.to.offset};
    sizes_.insert(std::move(node));
  }
  in_flight_.clear();
  ask([&] { policy_->end_moves(moves, copied); });
}

void PlacementGuard::release(SegmentId segment) {
  // Only on failure: giving a segment back must not need the heap.
  const auto title = [&] { return "released segment " + std::to_string(segment); };
  if (segments_.find(segment) == nullptr) refuse(title() + ", which it does not hold");
  const auto first = sizes_.lower_bound({segment, 0});
  const auto is_target = [&](const Move& move) { return move.to.segment == segment; };
  if ((first != sizes_.end() && first->first.first == segment) ||
      std::any_of(in_flight_.begin(), in_flight_.end(), is_target)) {
    refuse(title() + ", which holds a live block");
  }
  segments_.release(segment);
}

void PlacementGuard::unmap(const Pages& pages) {
  check_free({pages.size, pages.offset, pages.segment}, nullptr, false, "unmap");
  segments_.unmap(pages);
}

void PlacementGuard::remap(const Pages& to, const Pages& from) {
  check_free({from.size, from.offset, from.segment}, nullptr, false, "remap");
  segments_.remap(to, from);
}

std::optional<Placement> PlacementGuard::accept(const Request& request, std::optional<Placement> placement) {
  if (!placement) return placement;
  check_bounds(*placement, request.size, request.alignment);
  const auto after = check_free(*placement, nullptr, false);
  try {
    sizes_.emplace_hint(after, Start{placement->segment, placement->offset}, placement->size);
  } catch (const std::bad_alloc&) {
    release(*placement);
    throw;
  }
  return placement;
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
  if (!segments_.admits(placement, 1))
    refuse(placement, "is not inside a segment that it holds, on pages that are mapped");
  if (!segments_.admits(placement, alignment))
    refuse(placement, "is not aligned to " + std::to_string(alignment));
}

PlacementGuard::Sizes::const_iterator PlacementGuard::check_free(const Placement& placement,
                                                                 const Placement* replaced, bool is_move,
                                                                 const char* page_call) const {
  const auto refuse_for = [&](const std::string& held) {
    if (page_call == nullptr) refuse(placement, "overlaps " + held);
    refuse(std::string("asked to ") + page_call + " " + describe(placement) + ", which hold " + held);
  };
  for (const Move& move : in_flight_) {
    if (overlap(placement, move.to)) refuse_for("the destination of a move");
  }
  // Blocks are disjoint, so those that overlap come just before the first one past the end.
  const auto after = sizes_.lower_bound({placement.segment, placement.offset + placement.size});
  for (auto next = after; next != sizes_.begin();) {
    --next;
    const Placement block{.size = next->second, .offset = next->first.second, .segment = next->first.first};
    if (!overlap(placement, block)) break;
    const auto is_leaving = [&](const Move& move) { return same_start(move.from, block); };
    if (replaced != nullptr && same_start(*replaced, block)) continue;
    if (is_move && std::any_of(in_flight_.begin(), in_flight_.end(), is_leaving)) continue;
    refuse_for("the live block at offset " + std::to_string(block.offset));
  }
  return after;
}

void PlacementGuard::refuse(const std::string& fault) const {
  throw Error(ErrorCode::policy_failure, "policy " + quote(name_) + " " + fault);
}

void PlacementGuard::refuse(const Placement& placement, const std::string& fault) const {
  refuse("gave " + describe(placement) + ", which " + fault);
}

}  // namespace berth::detail
