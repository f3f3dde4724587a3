#pragma once

#include <chrono>
#include <vector>

#include "core/src/tiering/prefetcher.hpp"
#include "core/src/tiering/spiller.hpp"

namespace berth::detail {

/// The parts that an allocator has only if its policy spills blocks.
class Tiering {
 public:
  Tiering(Tiers tiers, std::chrono::milliseconds patience, Fetcher::PlaceAgain place_again,
          AllocatorLock& lock, Device& device, const SegmentTable& segments, BlockTable& blocks,
          const Pools& pools, TrackedBlocks& tracked, const StreamOrder& order, Mover& mover)
      : tiers_(std::move(tiers)),
        lock_(lock),
        device_(device),
        mover_(mover),
        tracked_(tracked),
        spiller_(tiers_, device, segments, blocks, pools, tracked_, mover),
        fetcher_(patience, std::move(place_again), lock, device, segments, blocks, pools, tracked_, mover),
        prefetcher_(lock, device, order, tracked_, mover, fetcher_, spiller_) {}

  [[nodiscard]] const Tiers& tiers() const noexcept { return tiers_; }
  [[nodiscard]] TrackedBlocks& tracked() noexcept { return tracked_; }
  [[nodiscard]] Spiller& spiller() noexcept { return spiller_; }
  [[nodiscard]] Fetcher& fetcher() noexcept { return fetcher_; }
  [[nodiscard]] Prefetcher& prefetcher() noexcept { return prefetcher_; }

  // Call these unlocked.

  /// For a tracked block that the caller has just pinned, once it is resident.
  void finish_pin(Block& block, Access access);
  void hint(Block& block, Hint hint);
  void trim_tiers();

  // The caller owns the lock for these.

  [[nodiscard]] std::vector<TierSnapshot> describe_tiers() const;
  void reset_peaks() noexcept;
  void before_fork() noexcept;
  void after_fork(bool is_child) noexcept;

 private:
  Tiers tiers_;
  AllocatorLock& lock_;
  Device& device_;
  Mover& mover_;
  TrackedBlocks& tracked_;
  Spiller spiller_;
  Fetcher fetcher_;
  Prefetcher prefetcher_;
};

}  // namespace berth::detail
