#include "core/src/sleeping/sleep_tiers.hpp"

#include <algorithm>

namespace berth::detail {

void SleepTiers::start(const PoolParts* parts, RegistryAccess::Link registry, Tiers usual) noexcept {
  parts_ = parts;
  registry_ = std::move(registry);
  usual_ = std::move(usual);
}

const Tiers& SleepTiers::open(const SleepOptions& options) {
  if (options.tiers.empty() && options.dir.empty() && !usual_.empty()) return usual_;
  for (const Entry& entry : entries_) {
    if (entry.list == options.tiers && entry.dir == options.dir) return entry.tiers;
  }
  if (parts_ == nullptr)
    throw Error(ErrorCode::unsupported,
                "this allocator's registry has no tiers: call add_builtins on it first");
  std::list<Entry> made;
  {
    const Unlocked unlocked(lock_);
    made.push_back(
        {options.tiers, options.dir, parts_->make_tiers(options, *device_.backend(), *registry_())});
  }
  entries_.splice(entries_.end(), made);
  return entries_.back().tiers;
}

void SleepTiers::tidy() {
  const auto is_empty = [](const std::shared_ptr<Tier>& tier) { return tier->describe().held_bytes == 0; };
  std::list<Entry> ended;
  for (auto entry = entries_.begin(); entry != entries_.end();) {
    const auto next = std::next(entry);
    if (std::ranges::all_of(entry->tiers, is_empty)) ended.splice(ended.end(), entries_, entry);
    entry = next;
  }
  const Unlocked unlocked(lock_);
  ended.clear();
  device_.call([&](Backend& /*backend*/) {
    for_each([](Tier& tier) { tier.trim(); });
    for (const std::shared_ptr<Tier>& tier : usual_) tier->trim();
  });
}

}  // namespace berth::detail
