#include "core/src/tiering/tiering.hpp"

namespace berth::detail {

void Tiering::finish_pin(Block& block, Access access) {
  Tracking& tracking = tracked_.of(block);
  const bool has_copy = tracking.has_copy.load(std::memory_order_relaxed);
  if (has_copy ? access == Access::read : !tracked_.is_calm()) return;
  const Lock lock(lock_);
  if (access != Access::read) TrackedBlocks::drop_copy(tracking);
  if (tracked_.is_calm() && tracking.copy == nullptr && !tracking.is_kept && !tracking.is_gathered)
    tracked_.forget(block);
}

void Tiering::hint(Block& block, Hint hint) {
  const Lock lock(lock_);
  Tracking& tracking = tracked_.track(block);
  if (hint == Hint::cold) tracked_.note_cold(block);
  tracking.is_kept = hint == Hint::keep_resident;
  tracking.outlook.store(hint == Hint::cold ? Tracking::Outlook::cold : Tracking::Outlook::usual,
                         std::memory_order_relaxed);
}

void Tiering::trim_tiers() {
  const std::lock_guard turn(mover_.turn());
  device_.require_usable();
  for (const std::shared_ptr<Tier>& tier : tiers_) device_.call([&](Backend& /*backend*/) { tier->trim(); });
}

std::vector<TierSnapshot> Tiering::describe_tiers() const {
  std::vector<TierSnapshot> tiers;
  for (const std::shared_ptr<Tier>& tier : tiers_) tiers.push_back(tier->describe());
  return tiers;
}

void Tiering::reset_peaks() noexcept {
  for (const std::shared_ptr<Tier>& tier : tiers_) tier->reset_peak();
}

void Tiering::before_fork() noexcept {
  for (const std::shared_ptr<Tier>& tier : tiers_) tier->before_fork();
}

void Tiering::after_fork(bool is_child) noexcept {
  for (const std::shared_ptr<Tier>& tier : tiers_) tier->after_fork(is_child);
  if (!is_child) return;
  fetcher_.forget_parents_threads();
  prefetcher_.forget_parents_thread();
}

}  // namespace berth::detail
