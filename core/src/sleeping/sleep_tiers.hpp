#pragma once

#include <list>
#include <string>
#include <vector>

#include "core/internal/pool_parts.hpp"
#include "core/internal/tier.hpp"
#include "core/src/segments/device.hpp"

namespace berth::detail {

/// The tiers that an allocator's pools sleep in. Those of the same `SleepOptions` are shared, and so is their
/// limit. They are made when they are needed, and end when they are empty.
///
/// The caller owns the lock. For `open` and `tidy`, which drop it, it has the `Mover`'s turn too.
class SleepTiers {
 public:
  SleepTiers(AllocatorLock& lock, Device& device) noexcept : lock_(lock), device_(device) {}

  /// `usual` are the tiers of a policy that spills, which stay its own.
  void start(const PoolParts* parts, RegistryAccess::Link registry, Tiers usual) noexcept;

  /// Never empty. Throws `Error` if the options are wrong.
  [[nodiscard]] const Tiers& open(const SleepOptions& options);
  /// Gives back all the memory and disk that holds nothing.
  void tidy();
  [[nodiscard]] bool has_any() const noexcept { return !entries_.empty(); }

  template <class Visitor>
  void for_each(Visitor visit) const {
    for (const Entry& entry : entries_) {
      for (const std::shared_ptr<Tier>& tier : entry.tiers) visit(*tier);
    }
  }

 private:
  struct Entry {
    std::string list;
    std::string dir;
    Tiers tiers;
  };

  AllocatorLock& lock_;
  Device& device_;
  const PoolParts* parts_ = nullptr;
  RegistryAccess::Link registry_;
  Tiers usual_;
  std::list<Entry> entries_;
};

}  // namespace berth::detail
