#include "core/src/sleeping/spill_sleep.hpp"

namespace berth::detail {

std::size_t SpillSleep::put_away(ChangingPools pools, std::span<const Claim> claims, const Tiers& tiers) {
  std::vector<std::unique_ptr<TierCopy>> copies(claims.size());
  for (std::size_t index = 0; index < claims.size(); ++index) {
    const Block& block = claims[index].block();
    if (!block.is_placed() && !tiers.empty()) continue;
    const Location start = block.is_placed() ? segments_.locate(block.placement) : Location();
    mover_.copy(Mover::Way::out, claims.subspan(index, 1), {}, [&] {
      copies[index] = device_.call([&](Backend& backend) {
        return store_for_sleep(tiers, {backend, start, block.size, {}});
      });
    });
  }
  {
    const Unlocked unlocked(lock_);
    device_.call([](Backend& backend) { backend.synchronize({}); });
  }
  device_.require_usable();
  for (const Claim& claim : claims) tracked_.track(claim.block());

  // Nothing fails from here on.
  const std::size_t before = segments_.reserved_bytes();
  std::size_t freed = 0;
  for (std::size_t index = 0; index < claims.size(); ++index) {
    Block& block = claims[index].block();
    Tracking& tracking = tracked_.of(block);
    if (copies[index] != nullptr) tracking.copy = std::move(copies[index]);
    tracking.has_copy.store(true, std::memory_order_relaxed);
    tracking.returns_at_wake = block.is_placed();
    block.fall_asleep(false);
    if (!block.is_placed()) continue;
    freed += block.placement.size;
    blocks_.ledger().spilled_bytes += tiers.empty() ? 0 : block.size;
    spill(claims[index]);
  }
  release(pools, freed);
  return before - segments_.reserved_bytes();
}

void SpillSleep::spill(const Claim& claim) noexcept {
  try {
    mover_.commit_spill(claim, {});
  } catch (...) {
    reporter_.defer_failed_free();  // The policy has failed, and the block is spilled all the same.
  }
}

void SpillSleep::release(ChangingPools pools, std::size_t bytes) noexcept {
  try {
    for (const NamedPool* const pool : pools) {
      Pool& placer = pools_.placer_for(*pool);
      const std::size_t amount = &placer != &pools_.main() ? unlimited : std::exchange(bytes, 0);
      if (amount != 0) placer.flush_cache();
      if (amount != 0) placer.policy().trim(amount);
    }
  } catch (...) {
    reporter_.defer_failed_free();
  }
}

bool SpillSleep::returns_at_wake(const Block& block) const noexcept {
  return block.is_bound() && block.is_asleep() && pools_.named_of(block).is_changing &&
         tracked_.of(block).returns_at_wake;
}

std::size_t SpillSleep::needed_bytes(ChangingPools /*pools*/) {
  std::size_t bytes = 0;
  for (const Block* const block : changing_blocks(lock_, blocks_, pools_))
    bytes += returns_at_wake(*block) && !block->is_placed() ? blocks_.rounded(block->size) : 0;
  return bytes;
}

bool SpillSleep::bring_back(ChangingPools pools, std::size_t needed) {
  if (needed > (leaves_blocks_tracked_ ? blocks_.limit() : blocks_.available())) return false;
  // The lock is dropped for each copy, so any of these may be freed, and may then stand for another block.
  const std::vector<Block*> blocks = changing_blocks(lock_, blocks_, pools_);
  AtExit undo([&] {
    spill_again(blocks);
    release(pools, needed);
  });
  for (Block* const block : blocks) {
    if (returns_at_wake(*block) && !block->is_placed() && !fetcher_.restore(*block, {})) return false;
  }
  {
    const Unlocked unlocked(lock_);
    device_.call([](Backend& backend) { backend.synchronize({}); });
  }
  undo.cancel();

  for (Block* const block : blocks) {
    if (!block->is_bound() || !block->is_asleep() || !pools_.named_of(*block).is_changing) continue;
    if (block->is_placed())
      leaves_blocks_tracked_ ? TrackedBlocks::drop_copy(tracked_.of(*block)) : tracked_.forget(*block);
    block->wake_up();
  }
  return true;
}

void SpillSleep::spill_again(std::span<Block* const> blocks) noexcept {
  for (Block* const block : blocks) {
    if (!returns_at_wake(*block) || !block->is_placed()) continue;
    const Claim claim = mover_.claim(*block);
    try {
      mover_.copy(Mover::Way::out, {&claim, 1}, {}, [] {});
      spill(claim);
    } catch (...) {
      return;  // The rest sleep on with their memory, and the next wake finds them so.
    }
  }
}

}  // namespace berth::detail
