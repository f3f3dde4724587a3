#include "core/src/tiering/fetcher.hpp"

#include <algorithm>

namespace berth::detail {

std::size_t Fetcher::room_needed_by(std::span<Block* const> blocks) const noexcept {
  std::size_t bytes = 0;
  for (const Block* const block : blocks) bytes += store_.rounded(block->size);
  return bytes;
}

bool Fetcher::fetch(Lock& lock, std::span<Block* const> blocks, const KnownStream& stream) {
  const auto deadline = std::chrono::steady_clock::now() + patience_;
  // While one group waits, those behind it cannot take the room. A thread that has pins goes past them, since
  // it may be the one that they are waiting for.
  std::unique_lock queue(store_.gathering, std::defer_lock);
  if (blocks.size() > 1 && !queue.try_lock()) {
    lock.lock();
    const bool has_pins = count_pins({}).has_own;
    lock.unlock();
    if (!has_pins) queue.lock();
  }
  // Others' pins come and go unlocked, so one look that finds none does not show that none was in the way.
  bool were_others_busy = true;
  for (Backoff backoff;; backoff.pause()) {
    const std::uint64_t before = store_.residences->now();
    if (try_fetch(lock, blocks, stream)) return true;
    const PinCensus census = count_pins(blocks);
    const bool are_others_busy = census.has_others || store_.residences->now() != before;
    if (!(are_others_busy || were_others_busy) || census.lasting_bytes > store_.limit() ||
        std::chrono::steady_clock::now() >= deadline)
      return false;
    were_others_busy = are_others_busy;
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
    if (block->has(Binding::tracked)) store_.residences->note_pinner(*block);
  }
  return true;
}

Fetcher::PinCensus Fetcher::count_pins(std::span<Block* const> wanted) const {
  const Residences& residences = *store_.residences;
  PinCensus census{.lasting_bytes = room_needed_by(wanted)};
  store_.heap.records()->for_each([&](const Block& block) {
    if (!block.is_live() || !block.is_placed()) return;
    const Residence* const residence = block.has(Binding::tracked) ? &residences.of(block) : nullptr;
    const std::thread::id pinner = residence != nullptr ? residence->pinner.load() : std::thread::id();
    const bool is_pinned = block.kind == Block::Kind::bound && block.pins() != 0;
    const bool is_unknown = pinner == std::thread::id();
    const bool may_be_own = is_pinned && (is_unknown || pinner == std::this_thread::get_id());
    const bool may_be_others = is_pinned && (is_unknown ? residences.is_shared() : !may_be_own);
    census.has_own = census.has_own || may_be_own;
    census.has_others = census.has_others || may_be_others;
    const bool lasts = block.kind == Block::Kind::raw || (is_pinned && !may_be_others) ||
                       (residence != nullptr && residence->is_kept);
    if (lasts && std::find(wanted.begin(), wanted.end(), &block) == wanted.end())
      census.lasting_bytes += block.placement.size;
  });
  return census;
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
