#pragma once

#include <cstddef>
#include <memory>

#include "core/src/engine/store.hpp"
#include "core/src/tiering/victims.hpp"

namespace berth::detail {

/// Takes blocks to the tiers, one at a time: claim under the lock, copy unlocked, commit. If it throws, the
/// block is where it was. The caller holds `Store::rebalancing` and the lock, except for `trim_tiers`.
class Spiller {
 public:
  explicit Spiller(Store& store) noexcept : store_(store) {}

  /// Returns whether any block has gone.
  [[nodiscard]] bool make_room(Lock& lock, const Request& request, const KnownStream& stream);
  /// Returns the bytes that have gone. Throws `OutOfMemory` if the tiers are why those are too few.
  [[nodiscard]] std::size_t spill_coldest(Lock& lock, std::size_t bytes, const KnownStream& stream);
  void trim_tiers();

 private:
  [[nodiscard]] std::size_t carry_out(Lock& lock, const SpillPlan& plan, const KnownStream& stream);
  [[nodiscard]] bool claim(const Victim& victim) const noexcept;
  /// Returns false if no tier takes it.
  [[nodiscard]] bool spill(Lock& lock, Block& block, const KnownStream& stream);
  [[nodiscard]] bool copy_out(Lock& lock, Block& block, const KnownStream& stream);
  [[nodiscard]] std::unique_ptr<TierCopy> store_in_first_with_room(Lock& lock, const DeviceBytes& bytes);
  void end_claim(Block& block);

  Store& store_;
};

}  // namespace berth::detail
