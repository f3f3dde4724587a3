#pragma once

#include <string>
#include <vector>

#include "core/src/engine/oom_recovery.hpp"
#include "core/src/sleeping/page_sleep.hpp"
#include "core/src/sleeping/sleep_tiers.hpp"
#include "core/src/sleeping/spill_sleep.hpp"
#include "core/src/streams/running_copies.hpp"

namespace berth::detail {

/// Puts named pools to sleep and wakes them. It closes them to new work, waits for the old, and leaves the
/// bytes to a `WayToSleep`. Other pools go on meanwhile. Call its members unlocked, but for those that say
/// so.
class Sleeper {
 public:
  Sleeper(AllocatorLock& lock, Device& device, SegmentTable& segments, BlockTable& blocks, Pools& pools,
          StreamOrder& order, const RunningCopies& running_copies, Watchers& watchers, Reclaimer& reclaimer,
          TrackedBlocks& tracked, Mover& mover, OomRecovery& recovery, ErrorReporter& reporter);

  void start(const PoolParts* parts, RegistryAccess::Link registry, Tiers policys_tiers) noexcept;

  std::size_t sleep(const PoolNames& names, const SleepOptions& options);
  std::size_t wake(const PoolNames& names, const WakeOptions& options);
  void trim_tiers();

  // The caller owns the lock for these.

  [[nodiscard]] const SleepTiers& tiers() const noexcept { return tiers_; }
  /// For a block that was freed in its sleep.
  void forget(Block& block) noexcept;
  void before_fork() noexcept;
  void after_fork(bool is_child) noexcept;

 private:
  class Change;

  [[nodiscard]] WayToSleep& way() noexcept;
  /// Those of the named pools that are asleep, or those that are not.
  [[nodiscard]] std::vector<NamedPool*> choose(const PoolNames& names, bool are_asleep) const;
  [[nodiscard]] std::size_t put_to_sleep(ChangingPools pools, const SleepOptions& options);
  [[nodiscard]] std::vector<Claim> claim_live(std::span<Block* const> blocks);
  void wait_for_work_on(std::span<Block* const> blocks);
  [[nodiscard]] OutOfMemory explain_shortage(ChangingPools pools, std::size_t bytes) const;
  /// These two come once the pools have changed, or not. A failure in them goes to the error handler.
  void tidy_tiers() noexcept;
  void finish_call() noexcept;

  AllocatorLock& lock_;
  Device& device_;
  SegmentTable& segments_;
  BlockTable& blocks_;
  Pools& pools_;
  StreamOrder& order_;
  const RunningCopies& running_copies_;
  Watchers& watchers_;
  Reclaimer& reclaimer_;
  FairLock& turn_;
  OomRecovery& recovery_;
  ErrorReporter& reporter_;
  SleepTiers tiers_;  ///< Before the ways, since a copy ends before its tier.
  PageSleep page_sleep_;
  SpillSleep spill_sleep_;
};

}  // namespace berth::detail
