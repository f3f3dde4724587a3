#include "core/src/sleeping/page_sleep.hpp"

#include <algorithm>
#include <numeric>

#include "core/internal/paged_placer.hpp"

namespace berth::detail {

std::size_t PageSleep::put_away(ChangingPools pools, std::span<const Claim> claims, const Tiers& tiers) {
  Checker& checker = watchers_.checker();
  // The checker forbids touching any but a live block's bytes.
  const std::size_t page = checker.is_on() ? 0 : PagedPlacer::of(pools[0]->base->policy())->page();
  Stretches saved;
  Gaps gaps;
  for (const NamedPool* const pool : pools) {
    if (pool->has_graphs && !tiers.empty()) gaps[pool] = runs_of(*pool);
  }
  copy_unlocked([&](Backend& backend) {
    saved = save_stretches(backend, claims, page, tiers);
    for (auto& [pool, runs] : gaps) runs = save_gaps(backend, claims, runs, tiers);
  });
  const std::vector<Block*> blocks = changing_blocks(lock_, blocks_, pools_);

  // Nothing fails from here on.
  if (checker.is_on()) {
    for (const Claim& claim : claims) checker.retire(claim.block());
  }
  stretches_.merge(saved);
  gaps_.merge(gaps);
  for (Block* const block : blocks) {
    // One whose free is slow to reach the pool may still be asleep from the last time.
    if (!block->is_asleep()) block->fall_asleep(true);
    if (!block->is_live()) continue;
    blocks_.ledger().page_out(*block);
    blocks_.ledger().spilled_bytes += tiers.empty() ? 0 : block->size;
    watchers_.observers().note_move(*block, block->address, {});
  }
  const std::size_t before = segments_.reserved_bytes();
  drop_idle_pages();
  for (const NamedPool* const pool : pools) segments_.put_away(*pool);
  return before - segments_.reserved_bytes();
}

std::vector<Stretch> PageSleep::runs_of(const NamedPool& pool) const {
  std::vector<Stretch> runs;
  segments_.for_each_mapped([&](const Pages& run) {
    if (segments_.owner_of(run.segment) == &pool)
      runs.push_back({segments_.locate({run.size, run.offset, run.segment}), run.size});
  });
  return runs;
}

std::size_t PageSleep::needed_bytes(ChangingPools pools) {
  drop_idle_pages();
  return std::accumulate(
      pools.begin(), pools.end(), std::size_t{0},
      [&](std::size_t sum, const NamedPool* pool) { return sum + segments_.away_bytes(*pool); });
}

bool PageSleep::bring_back(ChangingPools pools, std::size_t needed) {
  AtExit undo([&] {
    for (const NamedPool* const pool : pools) segments_.put_away(*pool);
  });
  const auto map_all = [&] {
    // A wake that the capacity rules out takes nothing meanwhile.
    return needed_bytes(pools) <= segments_.unreserved_bytes() &&
           std::ranges::all_of(pools, [&](const NamedPool* pool) { return segments_.bring_back(*pool); });
  };
  if (!find_pages_(needed, map_all)) return false;

  const std::vector<Block*> blocks = changing_blocks(lock_, blocks_, pools_);
  std::vector<Claim> claims;
  claims.reserve(blocks.size());
  for (Block* const block : blocks) {
    if (block->is_live()) claims.emplace_back(lock_, *block);
  }
  load(pools, claims);
  undo.cancel();

  Stretches ended;
  for (const Claim& claim : claims) {
    Block& block = claim.block();
    const bool was_saved = ended.insert(stretches_.extract(block.id)).position->second->is_saved;
    block.wake_up();
    if (!block.is_live()) continue;
    blocks_.ledger().page_in(block);
    blocks_.ledger().restored_bytes += was_saved ? block.size : 0;
    watchers_.observers().note_move(block, nullptr, {});
  }
  const SlowWork slow(lock_);
  ended.clear();
  for (const NamedPool* const pool : pools) gaps_.erase(pool);
  return true;
}

void PageSleep::load(ChangingPools pools, std::span<const Claim> claims) {
  std::vector<Stretch*> stretches;
  for (const NamedPool* const pool : pools) {
    // Once its graphs are gone, so are its idle pages.
    const auto found = pool->has_graphs ? gaps_.find(pool) : gaps_.end();
    if (found == gaps_.end()) continue;
    for (Stretch& gap : found->second) stretches.push_back(&gap);
  }
  for (const Claim& claim : claims) {
    const Block& block = claim.block();
    static_cast<void>(segments_.open(block.placement));  // For its huge pages.
    watchers_.checker().admit(block, block.size, {});
    stretches.push_back(stretches_.at(block.id).get());
  }
  copy_unlocked([&](Backend& backend) { load_stretches(backend, std::move(stretches)); });
}

void PageSleep::copy_unlocked(const std::function<void(Backend&)>& work) {
  try {
    const Unlocked unlocked(lock_);
    device_.call([&](Backend& backend) {
      work(backend);
      backend.synchronize({});
    });
  } catch (...) {
    order_.add_to_free_space({});  // Some copies may still be running when the pages go.
    throw;
  }
  device_.require_usable();
}

void PageSleep::drop_idle_pages() {
  pools_.for_each([](Pool& pool) {
    if (!pool.named().is_changing) return;
    pool.flush_cache();
    if (!pool.named().keeps_pages) pool.policy().trim(unlimited);
  });
}

}  // namespace berth::detail
