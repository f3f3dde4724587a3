#pragma once

#include <chrono>
#include <cstddef>
#include <functional>
#include <span>

#include "core/src/moving/mover.hpp"
#include "core/src/tiering/tracked_blocks.hpp"

namespace berth::detail {

/// Brings blocks back from the tiers. If it fails or throws, a block is still whole in its tier.
class Fetcher {
 public:
  /// Finds a claimed block a new place, by any means but the pressure callback. Returns false if there is
  /// none.
  using PlaceAgain = std::function<bool(Block&, const KnownStream&, bool is_a_prefetch)>;

  /// `patience` is how long to wait for other threads to drop the pins that are in the way.
  Fetcher(std::chrono::milliseconds patience, PlaceAgain place_again, AllocatorLock& lock, Device& device,
          const SegmentTable& segments, BlockTable& blocks, const Pools& pools, TrackedBlocks& tracked,
          Mover& mover) noexcept
      : patience_(patience),
        place_again_(std::move(place_again)),
        lock_(lock),
        device_(device),
        segments_(segments),
        blocks_(blocks),
        pools_(pools),
        tracked_(tracked),
        mover_(mover) {}

  /// Makes all of them resident at once, and adds one to each one's count of pins. They must differ, and be
  /// held by the caller. It takes `lock`, and returns false if there is no room, even after waiting.
  [[nodiscard]] bool fetch(Lock& lock, std::span<Block* const> blocks, const KnownStream& stream);
  /// One try for one spilled block. The caller has the `Mover`'s turn and owns the lock.
  [[nodiscard]] bool restore(Block& block, const KnownStream& stream, bool is_a_prefetch = false);

  [[nodiscard]] std::size_t room_needed_by(std::span<Block* const> blocks) const noexcept;
  void forget_parents_threads() noexcept { groups_.unlock_and_forget_queue(); }

 private:
  struct PinCensus {
    bool has_own = false;
    bool has_others = false;
    std::size_t lasting_bytes = 0;  ///< That no other thread's unpinning will free.
  };

  [[nodiscard]] bool try_fetch(Lock& lock, std::span<Block* const> blocks, const KnownStream& stream);
  [[nodiscard]] PinCensus count_pins(std::span<Block* const> wanted) const;

  std::chrono::milliseconds patience_;
  PlaceAgain place_again_;
  AllocatorLock& lock_;
  Device& device_;
  const SegmentTable& segments_;
  BlockTable& blocks_;
  const Pools& pools_;
  TrackedBlocks& tracked_;
  Mover& mover_;
  FairLock groups_;  ///< For fetches of several blocks. It is taken before the turn.
};

}  // namespace berth::detail
