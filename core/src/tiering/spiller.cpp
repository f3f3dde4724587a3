#include "core/src/tiering/spiller.hpp"

#include <string>

namespace berth::detail {
namespace {

/// After this many blocks that no tier takes, only those that are there already are tried.
constexpr std::size_t most_refusals = 8;

}  // namespace

bool Spiller::make_room(Lock& lock, const Request& request, const KnownStream& stream) {
  store_.gather_free_space();
  return carry_out(lock, plan_room_for(store_, request), stream) != 0;
}

std::size_t Spiller::spill_coldest(Lock& lock, std::size_t bytes, const KnownStream& stream) {
  const std::size_t freed = carry_out(lock, plan_spilling(store_, bytes), stream);
  if (const std::optional<OutOfMemory>& refusal = store_.residences->refusal; refusal && freed < bytes) {
    throw OutOfMemory(
        "out of memory: " + format_size(freed) + " was spilled, and no more can be: " + refusal->what() + ".",
        {.live_bytes = store_.ledger.live_bytes, .reserved_bytes = store_.segments.reserved_bytes()});
  }
  return freed;
}

void Spiller::trim_tiers() {
  const std::lock_guard turn(store_.rebalancing);
  store_.device.require_usable();
  for (const std::shared_ptr<Tier>& tier : store_.residences->tiers())
    store_.device.call([&](Backend& /*backend*/) { tier->trim(); });
}

std::size_t Spiller::carry_out(Lock& lock, const SpillPlan& plan, const KnownStream& stream) {
  store_.residences->refusal.reset();
  if (!plan.victims.empty()) store_.require_open(stream);
  std::size_t freed = 0;
  std::size_t refusals = 0;
  for (const Victim& victim : plan.victims) {
    if (freed >= plan.bytes) break;
    const bool is_hopeless =
        refusals >= most_refusals && store_.residences->of(*victim.block).copy == nullptr;
    if (is_hopeless || !claim(victim)) continue;
    spill(lock, *victim.block, stream) ? freed += victim.placement.size : ++refusals;
  }
  return freed;
}

bool Spiller::claim(const Victim& victim) const noexcept {
  Block& block = *victim.block;
  if (block.kind != Block::Kind::bound ||
      block.generation.load(std::memory_order_relaxed) != victim.generation ||
      store_.residences->of(block).is_kept)
    return false;
  std::uint64_t word = block.state.load(std::memory_order_relaxed);
  do {
    if ((word & Binding::pin_mask) != 0) return false;
  } while (!block.state.compare_exchange_weak(word, word | Binding::moving | Binding::tracked,
                                              std::memory_order_acquire));
  return true;
}

bool Spiller::spill(Lock& lock, Block& block, const KnownStream& stream) {
  bool is_copied = false;
  try {
    is_copied = copy_out(lock, block, stream);
    if (is_copied && block.is_live()) {
      if (store_.checker != nullptr) store_.checker->retire(block);
      BlockUses::arrive(block, default_lane);
      store_.ledger.placed_bytes -= block.placement.size;
      ++store_.ledger.passages;
      store_.residences->nonresident_bytes += block.size;
      block.state.fetch_or(Binding::spilled, std::memory_order_relaxed);
      void* const old_address = block.address;
      store_.heap.displace(block);
      if (store_.is_watched) store_.observers.note_move(block, old_address, stream.stream);
    }
  } catch (...) {
    end_claim(block);
    throw;
  }
  end_claim(block);
  return is_copied;
}

bool Spiller::copy_out(Lock& lock, Block& block, const KnownStream& stream) {
  Residence& residence = store_.residences->of(block);
  if (store_.order != nullptr) store_.order->uses().wait_for_all_uses(stream, block);
  std::exception_ptr failure;
  try {
    if (residence.copy == nullptr) {
      const DeviceBytes bytes{*store_.device.backend(), store_.segments.locate(block.placement), block.size,
                              stream.stream};
      residence.copy = store_in_first_with_room(lock, bytes);
      if (residence.copy == nullptr && store_.residences->drop_copies_of_resident_blocks())
        residence.copy = store_in_first_with_room(lock, bytes);
      residence.has_copy.store(residence.copy != nullptr, std::memory_order_relaxed);
      store_.ledger.spilled_bytes += residence.copy != nullptr ? block.size : 0;
    }
    // The checker is about to write over the block, on another stream.
    if (store_.checker != nullptr)
      store_.device.call([&](Backend& backend) { backend.synchronize(stream.stream); });
  } catch (...) {
    failure = std::current_exception();
  }
  store_.order_free_space(stream);
  store_.device.require_usable();
  if (failure) std::rethrow_exception(failure);
  return residence.copy != nullptr;
}

std::unique_ptr<TierCopy> Spiller::store_in_first_with_room(Lock& lock, const DeviceBytes& bytes) {
  std::string causes;
  {
    const Unlocked unlocked(lock);
    for (const std::shared_ptr<Tier>& tier : store_.residences->tiers()) {
      try {
        return store_.device.call([&](Backend& /*backend*/) { return tier->store(bytes); });
      } catch (const OutOfMemory& refusal) {
        causes.append(causes.empty() ? "" : "; ").append(refusal.what());
      }
    }
  }
  store_.residences->refusal.emplace(causes);
  return nullptr;
}

void Spiller::end_claim(Block& block) {
  block.state.fetch_sub(Binding::moving, std::memory_order_release);
  const bool was_freed_meanwhile = block.kind == Block::Kind::pending;
  if (was_freed_meanwhile) store_.dispose(block);
}

}  // namespace berth::detail
