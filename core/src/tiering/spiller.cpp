#include "core/src/tiering/spiller.hpp"

#include <string>

namespace berth::detail {
namespace {

/// After this many blocks that no tier takes, only those that are there already are tried.
constexpr std::size_t most_refusals = 8;
/// Each move saves spilling a little more. The room that stays unused in its place is a few percent.
constexpr std::size_t spilled_bytes_per_move = 2;
constexpr std::ptrdiff_t blocks_of_a_short_spill = 8;

}  // namespace

bool Spiller::make_room(const Request& request, const KnownStream& stream, Search search, Turn turn) {
  const std::size_t freed =
      carry_out(plan_room_for(segments_, blocks_, pools_, tracked_, request, search), stream, turn);
  credit_for_moves_ = std::min(credit_for_moves_ + freed / spilled_bytes_per_move, blocks_.limit());
  return freed != 0;
}

std::size_t Spiller::bytes_worth_moving() const noexcept {
  return blocks_.ledger().nonresident_bytes != 0 ? credit_for_moves_ : unlimited;
}

std::size_t Spiller::spill_coldest(std::size_t bytes, const KnownStream& stream) {
  const SpillPlan plan = plan_spilling(blocks_, pools_, tracked_, bytes, mover_);
  device_.require_usable();
  const std::size_t freed = carry_out(plan, stream, Turn::shared);
  if (refusal_ && freed < bytes) {
    throw OutOfMemory(
        "out of memory: " + format_size(freed) + " was spilled, and no more can be: " + refusal_->what() +
            ".",
        {.live_bytes = blocks_.ledger().live_bytes, .reserved_bytes = segments_.reserved_bytes()});
  }
  return freed;
}

std::optional<Placement> Spiller::clear_a_place(const Request& request, const KnownStream& stream,
                                                bool spares_expected) {
  std::optional<Clearing> plan =
      plan_clearing(segments_, blocks_, pools_, tracked_, request, spares_expected);
  if (!plan) return std::nullopt;
  static_cast<void>(carry_out({std::move(plan->victims), unlimited}, stream, Turn::kept));
  return plan->place;
}

void Spiller::write_ahead(Block& block, const KnownStream& stream) {
  if (!block.is_bound() || !block.is_placed() || block.is_asleep() || tracked_.track(block).copy != nullptr)
    return;
  if (const Claim claim = mover_.claim(block)) static_cast<void>(copy_out(claim, stream, Mover::Way::ahead));
}

std::size_t Spiller::carry_out(const SpillPlan& plan, const KnownStream& stream, Turn turn) {
  const Ledger::Wait wait(blocks_.ledger());
  refusal_.reset();
  if (!plan.victims.empty()) mover_.require_open(stream);
  std::size_t freed = 0;
  std::size_t refusals = 0;
  for (const Victim& victim : plan.victims) {
    if (freed >= plan.bytes) break;
    const bool is_long = &victim - plan.victims.data() >= blocks_of_a_short_spill;
    if ((turn == Turn::shared || (turn == Turn::shared_if_long && is_long)) && mover_.let_others_go())
      device_.require_usable();
    Block& block = *victim.block;
    if (!block.is_bound() || block.generation() != victim.generation || !block.is_placed() ||
        block.is_asleep())
      continue;
    const Tracking& tracking = tracked_.track(block);
    if (tracking.is_kept || (refusals >= most_refusals && tracking.copy == nullptr)) continue;
    const Claim claim = mover_.claim(block);
    if (!claim) continue;
    if (copy_out(claim, stream) || (tracked_.drop_copies_of_resident_blocks() && copy_out(claim, stream))) {
      mover_.commit_spill(claim, stream);
      freed += victim.placement.size;
    } else {
      ++refusals;
    }
  }
  return freed;
}

bool Spiller::copy_out(const Claim& claim, const KnownStream& stream, Mover::Way way) {
  const Block& block = claim.block();
  Tracking& tracking = tracked_.of(block);
  const bool has_copy = tracking.copy != nullptr;
  const DeviceBytes bytes{*device_.backend(), segments_.locate(block.placement), block.size, stream.stream};
  std::unique_ptr<TierCopy> copy;
  std::string causes;
  mover_.copy(way, {&claim, 1}, stream, [&] {
    if (!has_copy)
      copy =
          device_.call([&](Backend& /*backend*/) { return store_in_first_with_room(tiers_, bytes, causes); });
  });
  device_.require_usable();
  if (has_copy) return true;
  if (copy == nullptr) {
    refusal_.emplace(causes);
    return false;
  }
  tracking.copy = std::move(copy);
  tracking.has_copy.store(true, std::memory_order_relaxed);
  blocks_.ledger().spilled_bytes += block.size;
  return true;
}

}  // namespace berth::detail
