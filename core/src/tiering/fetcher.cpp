#include "core/src/tiering/fetcher.hpp"

#include <algorithm>

namespace berth::detail {

std::size_t Fetcher::room_needed_by(std::span<Block* const> blocks) const noexcept {
  std::size_t bytes = 0;
  for (const Block* const block : blocks) bytes += blocks_.rounded(block->size);
  return bytes;
}

bool Fetcher::fetch(Lock& lock, std::span<Block* const> blocks, const KnownStream& stream) {
  const auto deadline = std::chrono::steady_clock::now() + patience_;
  // While one group waits, those behind it cannot take the room. A thread that has pins goes past them, since
  // it may be the one that they are waiting for.
  std::unique_lock queue(groups_, std::defer_lock);
  if (blocks.size() > 1 && !queue.try_lock()) {
    lock.lock();
    const bool has_pins = count_pins({}).has_own;
    lock.unlock();
    if (!has_pins) queue.lock();
  }
  // Others' pins come and go unlocked, so one look that finds none does not show that none was in the way.
  bool were_others_busy = true;
  for (Backoff backoff;; backoff.pause()) {
    const std::uint64_t before = tracked_.now();
    if (try_fetch(lock, blocks, stream)) return true;
    const PinCensus census = count_pins(blocks);
    const bool are_others_busy = census.has_others || tracked_.now() != before;
    if (!(are_others_busy || were_others_busy) || census.lasting_bytes > blocks_.limit() ||
        std::chrono::steady_clock::now() >= deadline)
      return false;
    were_others_busy = are_others_busy;
    lock.unlock();
  }
}

bool Fetcher::try_fetch(Lock& lock, std::span<Block* const> blocks, const KnownStream& stream) {
  const auto is_away = [](const Block* block) { return block->is_claimed() || block->is_spilled(); };
  std::unique_lock<FairLock> turn;
  lock.lock();
  if (std::any_of(blocks.begin(), blocks.end(), is_away)) turn = take_turn(mover_.turn(), lock_);
  device_.require_usable();
  for (const Block* const block : blocks) {
    if (block->is_asleep()) pools_.throw_asleep(pools_.named_of(*block));
  }
  if (turn) {
    if (room_needed_by(blocks) > blocks_.limit()) return false;
    const Ledger::Wait wait(blocks_.ledger());
    // They are not pinned until all are here, so that each may move to make way for the next.
    for (Block* const block : blocks) tracked_.track(*block);
    const auto mark = [&](bool is_gathered) {
      for (const Block* const block : blocks) tracked_.of(*block).is_gathered = is_gathered;
    };
    mark(true);
    const AtExit unmark([&] { mark(false); });
    for (Block* const block : blocks) {
      if (!block->is_placed() && !restore(*block, stream)) return false;
    }
  }
  for (Block* const block : blocks) {
    block->add_pin();
    if (block->is_tracked()) tracked_.note_pinner(*block);
  }
  return true;
}

Fetcher::PinCensus Fetcher::count_pins(std::span<Block* const> wanted) const {
  PinCensus census{.lasting_bytes = room_needed_by(wanted)};
  blocks_.for_each([&](const Block& block) {
    if (!block.is_live() || !block.is_placed()) return;
    const Tracking* const tracking = block.is_tracked() ? &tracked_.of(block) : nullptr;
    const std::thread::id pinner = tracking != nullptr ? tracking->pinner.load() : std::thread::id();
    const bool is_pinned = block.is_bound() && block.pins() != 0;
    const bool is_unknown = pinner == std::thread::id();
    const bool may_be_own = is_pinned && (is_unknown || pinner == std::this_thread::get_id());
    const bool may_be_others = is_pinned && (is_unknown ? tracked_.is_shared() : !may_be_own);
    census.has_own = census.has_own || may_be_own;
    census.has_others = census.has_others || may_be_others;
    const bool lasts =
        block.is_unbound() || (is_pinned && !may_be_others) || (tracking != nullptr && tracking->is_kept);
    if (lasts && std::find(wanted.begin(), wanted.end(), &block) == wanted.end())
      census.lasting_bytes += block.placement.size;
  });
  return census;
}

bool Fetcher::restore(Block& block, const KnownStream& stream, bool is_a_prefetch) {
  const Claim claim = mover_.claim(block);
  assert(claim && block.is_spilled());
  mover_.require_open(stream);
  if (!place_again_(block, stream, is_a_prefetch)) return false;
  TierCopy& copy = *tracked_.of(block).copy;
  const DeviceBytes bytes{*device_.backend(), segments_.locate(block.placement), block.size, stream.stream};
  mover_.copy(Mover::Way::in, {&claim, 1}, stream,
              [&] { device_.call([&](Backend& /*backend*/) { copy.load(bytes); }); });
  mover_.commit_return(claim, stream);
  return true;
}

}  // namespace berth::detail
