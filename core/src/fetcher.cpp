#include "core/src/fetcher.hpp"

#include <algorithm>

namespace berth::detail {

std::size_t Fetcher::room_needed_by(std::span<Block* const> blocks) const noexcept {
  std::size_t bytes = 0;
  for (const Block* const block : blocks) bytes += store_.rounded(block->size);
  return bytes;
}

bool Fetcher::fetch(Lock& lock, std::span<Block* const> blocks, const KnownStream& stream) {
  const Transits::Pause pause(store_.transits);
  Pressure pressure{room_needed_by(blocks), stream.stream};
  for (; !fetch_patiently(lock, blocks, stream); ++pressure.earlier_calls) {
    if (pressure.earlier_calls == Ladder::most_calls_that_free_nothing ||
        !ladder_.ask_for_relief(lock, pressure))
      return false;
    lock.unlock();
  }
  return true;
}

bool Fetcher::fetch_patiently(Lock& lock, std::span<Block* const> blocks, const KnownStream& stream) {
  // While one group waits, those behind it cannot take the room. A lone block is pinned already, and so may
  // belong to a thread that the group is waiting for.
  std::unique_lock queue(store_.gathering, std::defer_lock);
  if (blocks.size() > 1) queue.lock();
  const auto deadline = std::chrono::steady_clock::now() + patience_;
  for (Backoff backoff;; backoff.pause()) {
    if (try_fetch(lock, blocks, stream)) return true;
    if (std::chrono::steady_clock::now() >= deadline || !may_others_make_room(blocks)) return false;
    lock.unlock();
  }
}

bool Fetcher::try_fetch(Lock& lock, std::span<Block* const> blocks, const KnownStream& stream) {
  const auto is_away = [](const Block* block) { return block->has(Binding::spilled | Binding::moving); };
  std::unique_lock turn(store_.rebalancing, std::defer_lock);
  lock.lock();
  if (std::any_of(blocks.begin(), blocks.end(), is_away)) {
    const Unlocked unlocked(lock);
    turn.lock();
  }
  store_.device.require_usable();
  if (turn) {
    if (room_needed_by(blocks) > store_.limit()) return false;
    // They are not pinned until all are here, so that each may move to make way for the next.
    Residences& residences = *store_.residences;
    for (Block* const block : blocks) residences.track(*block);
    const auto mark = [&](bool is_gathered) {
      for (const Block* const block : blocks) residences.of(*block).is_gathered = is_gathered;
    };
    mark(true);
    const auto unmark = [&](Fetcher* /*self*/) { mark(false); };
    const std::unique_ptr<Fetcher, decltype(unmark)> unmark_at_exit(this, unmark);
    for (Block* const block : blocks) {
      if (!block->is_placed() && !restore(lock, *block, stream)) return false;
    }
  }
  for (Block* const block : blocks) {
    block->state.fetch_add(1, std::memory_order_acquire);
    if (block->has(Binding::tracked))
      store_.residences->of(*block).last_pinner.store(std::this_thread::get_id(), std::memory_order_relaxed);
  }
  return true;
}

bool Fetcher::may_others_make_room(std::span<Block* const> blocks) const {
  const Residences& residences = *store_.residences;
  std::size_t lasting_bytes = room_needed_by(blocks);
  bool has_others_pins = false;
  store_.heap.records()->for_each([&](const Block& block) {
    if (!block.is_live() || !block.is_placed()) return;
    const Residence* const residence = block.has(Binding::tracked) ? &residences.of(block) : nullptr;
    const std::thread::id pinner = residence != nullptr ? residence->last_pinner.load() : std::thread::id();
    const bool is_pinned = block.kind == Block::Kind::bound && block.pins() != 0;
    const bool is_others = is_pinned && pinner != std::this_thread::get_id() &&
                           (pinner != std::thread::id() || residences.is_shared());
    has_others_pins = has_others_pins || is_others;
    const bool lasts = block.kind == Block::Kind::raw || (is_pinned && !is_others) ||
                       (residence != nullptr && residence->is_kept);
    if (lasts && std::find(blocks.begin(), blocks.end(), &block) == blocks.end())
      lasting_bytes += block.placement.size;
  });
  return has_others_pins && lasting_bytes <= store_.limit();
}

bool Fetcher::restore(Lock& lock, Block& block, const KnownStream& stream) {
  store_.require_open(stream);
  if (!ladder_.place_again(lock, block, stream)) return false;
  // A block that is prefetched may be freed meanwhile, and the ledger has then let go of it.
  if (block.is_live()) store_.ledger.placed_bytes += block.placement.size;
  ++store_.ledger.passages;
  try {
    copy_in(lock, block, stream);
  } catch (...) {
    store_.order_free_space(stream);
    BlockUses::arrive(block, default_lane);
    if (block.is_live()) store_.ledger.placed_bytes -= block.placement.size;
    if (store_.checker != nullptr) store_.checker->mark_tail(block.placement, 0);
    store_.heap.displace(block);
    throw;
  }
  store_.ledger.restored_bytes += block.size;
  store_.residences->nonresident_bytes -= block.size;
  if (store_.is_watched) store_.observers.note_move(block, nullptr, stream.stream);
  block.state.fetch_and(~Binding::spilled, std::memory_order_release);
  return true;
}

void Fetcher::copy_in(Lock& lock, Block& block, const KnownStream& stream) {
  StreamOrder* const order = store_.order.get();
  if (order != nullptr) order->wait_for_free_space(stream);
  if (store_.checker != nullptr) store_.checker->admit(block, block.size, stream.stream);
  TierCopy& copy = *store_.residences->of(block).copy;
  const DeviceBytes bytes{*store_.device.backend(), store_.segments.locate(block.placement), block.size,
                          stream.stream};
  {
    const Unlocked unlocked(lock);
    store_.device.call([&](Backend& /*backend*/) { copy.load(bytes); });
  }
  store_.device.require_usable();
  if (order == nullptr) return;
  if (!stream.is_foreign()) return BlockUses::arrive(block, stream.lane);
  BlockUses::arrive_raw(block, stream);
  order->uses().end_raw_uses(block);
}

}  // namespace berth::detail
