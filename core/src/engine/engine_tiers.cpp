#include "core/src/engine/engine.hpp"

namespace berth::detail {

void Engine::attend(Block& block, Stream stream, Access access) {
  Residences& residences = *store_.residences;
  Residence& residence = residences.of(block);
  residences.note_pin(block);
  // The caller's pin keeps it here afterwards, so the one that this adds is dropped.
  if (block.has(Binding::spilled)) static_cast<void>(gather([&] { return std::vector{&block}; }, stream));

  const bool has_copy = residence.has_copy.load(std::memory_order_relaxed);
  if (has_copy ? access == Access::read : !residences.is_calm()) return;
  const std::lock_guard guard(store_.lock);
  if (access != Access::read) Residences::drop_copy(residence);
  if (residences.is_calm() && residence.copy == nullptr && !residence.is_kept && !residence.is_gathered)
    residences.forget(block);
}

std::vector<Pin> Engine::gather(const BlockList& list, Stream stream) {
  std::vector<Pin> pins;
  const Transits::Pause pause(store_.transits);
  const KnownStream known = store_.resolve(stream);
  Pressure pressure{.stream = stream};
  for (int idle_calls = 0;; ++pressure.earlier_calls) {
    const std::vector<Block*> blocks = list();
    pins.reserve(blocks.size());
    Lock lock(store_.lock, std::defer_lock);
    if (fetcher_->fetch(lock, blocks, known)) {
      for (Block* const block : blocks) pins.push_back(HandleAccess::adopt(*block, nullptr));
      tell_what_is_left();
      return pins;
    }
    pressure.requested_bytes = fetcher_->room_needed_by(blocks);
    const std::size_t live = store_.ledger.live_bytes;
    if (idle_calls == Ladder::most_calls_that_free_nothing || !ladder_->ask_for_relief(lock, pressure)) {
      if (store_.is_watched) tell_shortage(pressure.requested_bytes);
      break;
    }
    if (store_.ledger.live_bytes >= live) ++idle_calls;
  }
  throw_out_of_memory(pressure.requested_bytes);
}

void Engine::prefetch(Block& block) {
  if (prefetcher_ == nullptr) return;
  const Transits::Pause pause(store_.transits);
  Lock lock(store_.lock);
  prefetcher_->request(lock, block);
  tell_what_is_left();
}

void Engine::hint(Block& block, Hint hint) {
  if (spiller_ == nullptr) return;
  const std::lock_guard guard(store_.lock);
  Residence& residence = store_.residences->track(block);
  residence.is_kept = hint == Hint::keep_resident;
  residence.outlook.store(hint == Hint::cold ? Residence::Outlook::cold : Residence::Outlook::usual,
                          std::memory_order_relaxed);
}

}  // namespace berth::detail
