#pragma once

#include "core/src/sleeping/way_to_sleep.hpp"
#include "core/src/tiering/fetcher.hpp"

namespace berth::detail {

/// For pools that have no pages. Their Handles are spilled, and come back wherever there is room.
class SpillSleep final : public WayToSleep {
 public:
  SpillSleep(Fetcher::PlaceAgain place_again, AllocatorLock& lock, Device& device, SegmentTable& segments,
             BlockTable& blocks, Pools& pools, TrackedBlocks& tracked, Mover& mover,
             ErrorReporter& reporter) noexcept
      : fetcher_({}, std::move(place_again), lock, device, segments, blocks, pools, tracked, mover),
        lock_(lock),
        device_(device),
        segments_(segments),
        blocks_(blocks),
        pools_(pools),
        tracked_(tracked),
        mover_(mover),
        reporter_(reporter) {}

  /// For a policy that spills, and so has its own use for what is known of a block.
  void leave_blocks_tracked() noexcept { leaves_blocks_tracked_ = true; }

  /// The blocks must be bound.
  std::size_t put_away(ChangingPools pools, std::span<const Claim> claims, const Tiers& tiers) override;
  [[nodiscard]] std::size_t needed_bytes(ChangingPools pools) override;
  [[nodiscard]] bool bring_back(ChangingPools pools, std::size_t needed) override;

 private:
  /// False for one that the policy had spilled before the sleep. That one returns at its next pin.
  [[nodiscard]] bool returns_at_wake(const Block& block) const noexcept;
  void spill(const Claim& claim) noexcept;
  /// After a wake that has failed halfway. The blocks still have their copies.
  void spill_again(std::span<Block* const> blocks) noexcept;
  /// Gives back what the spilled blocks have left idle.
  void release(ChangingPools pools, std::size_t bytes) noexcept;

  Fetcher fetcher_;
  AllocatorLock& lock_;
  Device& device_;
  SegmentTable& segments_;
  BlockTable& blocks_;
  Pools& pools_;
  TrackedBlocks& tracked_;
  Mover& mover_;
  ErrorReporter& reporter_;
  bool leaves_blocks_tracked_ = false;
};

}  // namespace berth::detail
