#include "core/src/sleeping/page_sleep.hpp"

#include <algorithm>
#include <numeric>

namespace berth::detail {
namespace {

/// Small blocks are copied together up to this size, which hides the cost of a call.
constexpr std::size_t longest_row = 4_MiB;
constexpr std::size_t break_between_rows = 32_KiB;
/// A larger block goes in parts, so that it can begin in one tier and end in the next.
constexpr std::size_t largest_part = 64_MiB;

template <class Visitor>
void for_each_part(Backend& backend, Location start, std::size_t bytes, Visitor visit) {
  for (std::size_t done = 0; done < bytes; done += largest_part)
    visit(DeviceBytes{backend, start + done, std::min(largest_part, bytes - done), {}});
}

}  // namespace

std::size_t PageSleep::put_away(ChangingPools pools, std::span<const Claim> claims, const Tiers& tiers) {
  Checker& checker = watchers_.checker();
  // A gap of less than a page is on mapped pages. The checker forbids touching any but a live block's bytes.
  const std::size_t least_break = checker.is_on() ? 0 : std::min(segments_.least_page(), break_between_rows);
  Stretches saved;
  copy_unlocked([&](Backend& backend) { saved = save(backend, claims, tiers, least_break); });
  const std::vector<Block*> blocks = changing_blocks(lock_, blocks_, pools_);

  // Nothing fails from here on.
  if (checker.is_on()) {
    for (const Claim& claim : claims) checker.retire(claim.block());
  }
  stretches_.merge(saved);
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

PageSleep::Stretches PageSleep::save(Backend& backend, std::span<const Claim> claims, const Tiers& tiers,
                                     std::size_t least_break) const {
  std::vector<const Block*> blocks(claims.size());
  std::ranges::transform(claims, blocks.begin(), [](const Claim& claim) { return &claim.block(); });
  std::ranges::sort(blocks, std::less(), &Block::address);

  Stretches stretches;
  std::vector<Stretch*> in_order;
  std::shared_ptr<Stretch> last;
  for (const Block* const block : blocks) {
    const std::size_t offset = block->placement.offset;
    const Location start{static_cast<std::byte*>(block->address) - offset, offset};
    const bool joins = last != nullptr && last->start.segment == start.segment &&
                       offset - (last->start.offset + last->size) < least_break &&
                       offset + block->size - last->start.offset <= longest_row;
    if (!joins)
      in_order.push_back((last = std::make_shared<Stretch>(Stretch{start, 0, !tiers.empty()})).get());
    last->size = offset + block->size - last->start.offset;
    stretches.emplace(block->id, last);
  }
  for (Stretch* const stretch : in_order) {
    for_each_part(backend, stretch->start, stretch->size,
                  [&](const DeviceBytes& part) { stretch->parts.push_back(store_for_sleep(tiers, part)); });
  }
  return stretches;
}

std::size_t PageSleep::needed_bytes(ChangingPools pools) {
  drop_idle_pages();
  return std::accumulate(
      pools.begin(), pools.end(), std::size_t{0},
      [&](std::size_t sum, const NamedPool* pool) { return sum + segments_.away_bytes(*pool); });
}

bool PageSleep::bring_back(ChangingPools pools) {
  const std::size_t needed = needed_bytes(pools);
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
  load(claims);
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
  return true;
}

void PageSleep::load(std::span<const Claim> claims) {
  std::vector<const Stretch*> stretches;
  for (const Claim& claim : claims) {
    const Block& block = claim.block();
    static_cast<void>(segments_.open(block.placement));  // For its huge pages.
    watchers_.checker().admit(block, block.size, {});
    stretches.push_back(stretches_.at(block.id).get());
  }
  copy_unlocked([&](Backend& backend) {
    // Once each, and in the order in which they were stored.
    std::ranges::sort(stretches, std::less(), [](const Stretch* stretch) {
      return static_cast<std::byte*>(stretch->start.segment) + stretch->start.offset;
    });
    stretches.erase(std::unique(stretches.begin(), stretches.end()), stretches.end());
    for (const Stretch* const stretch : stretches) {
      auto copy = stretch->parts.begin();
      for_each_part(backend, stretch->start, stretch->size,
                    [&](const DeviceBytes& part) { (*copy++)->load(part); });
    }
  });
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
