#include "core/src/engine/pins.hpp"

namespace berth::detail {

FencedUse* Pins::finish_pin(Block& block, Stream stream, Access access) {
  make_resident(block, stream, access);
  const KnownStream known = order_.resolve(stream);
  FencedUse* use = nullptr;
  if (order_.is_asynchronous() && !BlockUses::try_add_pin(block, known)) {
    const Lock lock(lock_);
    use = order_.uses().add_pin(block, known);
  }
  return record_pin(block, known.id, use);
}

FencedUse* Pins::finish_host_pin(Block& block, Access access) {
  make_resident(block, {}, access);
  if (order_.is_asynchronous()) {
    if (!BlockUses::is_settled(block)) {
      Lock lock(lock_);
      const std::shared_ptr<Fence> arrival = order_.uses().arrival(block);
      lock.unlock();
      if (arrival != nullptr) device_.call([&](Backend& /*backend*/) { arrival->wait(); });
    }
    BlockUses::mark_settled(block);
    if (device_.traits().host_needs_idle_device)
      device_.call([](Backend& backend) { backend.synchronize_device(); });
  }
  return record_pin(block, 0, nullptr);
}

void Pins::make_resident(Block& block, Stream stream, Access access) {
  std::optional<BriefHolds::Pause> pause;
  for (Backoff backoff; block.is_claimed(); backoff.pause()) {
    // The thread that is finding it a place may be waiting for this one's holds.
    if (!pause && block.is_spilled()) pause.emplace(brief_holds_);
  }
  device_.require_usable();
  if (block.is_asleep()) {
    const Lock lock(lock_);
    pools_.throw_asleep(pools_.named_of(block));
  }
  if (!spills_blocks() || !block.is_tracked()) return;
  tiering_->tracked().note_pin(block);
  // The caller's pin keeps it here afterwards, so the one that this adds is dropped.
  if (block.is_spilled()) static_cast<void>(gather([&] { return std::vector{&block}; }, stream));
  tiering_->finish_pin(block, access);
}

FencedUse* Pins::record_pin(const Block& block, StreamId stream, FencedUse* use) {
  if (!watchers_.recorder().is_started()) return use;
  const Lock lock(lock_);
  watchers_.recorder().pin(block, stream);
  return use != nullptr ? use : &recorded_use_;
}

void Pins::end_fenced_use(Block& block, FencedUse& use) noexcept {
  try {
    const bool needs_fence = &use != &recorded_use_;
    const Lock lock = needs_fence ? Lock(lock_) : lock_or_visit(lock_);
    if (block.is_bound()) watchers_.recorder().unpin(block);
    if (needs_fence && device_.is_usable()) order_.uses().end_pin(use);
  } catch (...) {
    pin_for_good(block);
  }
}

void Pins::end_unfenced_use(Block& block) noexcept {
  try {
    if (device_.is_usable()) device_.call([](Backend& backend) { backend.synchronize_device(); });
  } catch (...) {
    pin_for_good(block);
  }
}

void Pins::pin_for_good(Block& block) noexcept {
  // Such work, a graph's for one, may touch the block at any time. The pin loses its room, but harms no one.
  if (device_.is_usable()) block.is_bound() ? block.add_pin() : device_.mark_lost();
  reporter_.report_failed_free();
}

std::vector<Pin> Pins::gather(const BlockList& list, Stream stream) {
  std::vector<Pin> pins;
  const BriefHolds::Pause pause(brief_holds_);
  const KnownStream known = order_.resolve(stream);
  Pressure pressure{.stream = stream};
  for (int idle_calls = 0;; ++pressure.earlier_calls) {
    const std::vector<Block*> blocks = list();
    pins.reserve(blocks.size());
    Lock lock(lock_, std::defer_lock);
    if (tiering_->fetcher().fetch(lock, blocks, known)) {
      for (Block* const block : blocks) pins.push_back(HandleAccess::adopt(*block, nullptr));
      watchers_.tell_what_is_left();
      return pins;
    }
    pressure.requested_bytes = tiering_->fetcher().room_needed_by(blocks);
    const std::size_t live = ledger_.live_bytes;
    if (idle_calls == OomRecovery::most_calls_that_free_nothing || !recovery_.ask_for_relief(pressure)) {
      supply_.tell_shortage(pressure.requested_bytes);
      lock.unlock();
      supply_.throw_shortage(pressure.requested_bytes);
    }
    if (ledger_.live_bytes >= live) ++idle_calls;
  }
}

void Pins::prefetch(Block& block) {
  if (!spills_blocks()) return;
  const BriefHolds::Pause pause(brief_holds_);
  const Lock lock(lock_);
  tiering_->prefetcher().request(block);
  watchers_.tell_what_is_left();
}

void Pins::write_ahead(Block& block) {
  if (!spills_blocks()) return;
  const BriefHolds::Pause pause(brief_holds_);
  const Lock lock(lock_);
  tiering_->prefetcher().request_copy(block);
  watchers_.tell_what_is_left();
}

void Pins::hint(Block& block, Hint hint) {
  if (spills_blocks()) tiering_->hint(block, hint);
}

}  // namespace berth::detail
