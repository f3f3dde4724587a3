#include <array>

#include "core/src/engine.hpp"

namespace berth::detail {

void Engine::attend(Block& block, Stream stream, Access access) {
  Residences& residences = *store_.residences;
  Residence& residence = residences.of(block);
  residences.note_pin(residence);
  // The caller's pin keeps it here afterwards, so the one that this adds is dropped.
  if (block.has(Binding::spilled)) static_cast<void>(gather(std::array{&block}, stream));

  const bool has_copy = residence.has_copy.load(std::memory_order_relaxed);
  if (has_copy ? access == Access::read : !residences.is_calm()) return;
  const std::lock_guard guard(store_.lock);
  if (access != Access::read) Residences::drop_copy(residence);
  if (residences.is_calm() && residence.copy == nullptr && !residence.is_kept && !residence.is_gathered)
    residences.forget(block);
}

std::vector<Pin> Engine::gather(std::span<Block* const> blocks, Stream stream) {
  std::vector<Pin> pins;
  if (fetcher_ == nullptr) return pins;
  pins.reserve(blocks.size());
  const KnownStream known = store_.resolve(stream);
  Lock lock(store_.lock, std::defer_lock);
  if (!fetcher_->fetch(lock, blocks, known)) {
    const std::size_t bytes = fetcher_->room_needed_by(blocks);
    if (store_.is_watched) tell_shortage(bytes);
    lock.unlock();
    throw_out_of_memory(bytes);
  }
  for (Block* const block : blocks) pins.push_back(HandleAccess::adopt(*block, nullptr));
  tell_what_is_left();
  return pins;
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
