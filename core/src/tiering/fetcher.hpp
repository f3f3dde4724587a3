#pragma once

#include <chrono>
#include <cstddef>
#include <span>

#include "core/src/engine/ladder.hpp"
#include "core/src/engine/store.hpp"

namespace berth::detail {

/// Brings blocks back from the tiers. If it fails or throws, a block is still whole in its tier.
class Fetcher {
 public:
  /// `patience` is how long to wait for other threads to drop the pins that are in the way.
  Fetcher(Store& store, Ladder& ladder, std::chrono::milliseconds patience) noexcept
      : store_(store), ladder_(ladder), patience_(patience) {}

  /// Makes all of them resident at once, and adds one to each one's count of pins. They must differ, and be
  /// held by the caller. It takes `lock`, and returns false if there is no room, even after waiting.
  [[nodiscard]] bool fetch(Lock& lock, std::span<Block* const> blocks, const KnownStream& stream);
  /// One try for one spilled block. The caller holds `Store::rebalancing` and the lock.
  [[nodiscard]] bool restore(Lock& lock, Block& block, const KnownStream& stream);

  [[nodiscard]] std::size_t room_needed_by(std::span<Block* const> blocks) const noexcept;

 private:
  struct PinCensus {
    bool has_own = false;
    bool has_others = false;
    std::size_t lasting_bytes = 0;  ///< That no other thread's unpinning will free.
  };

  [[nodiscard]] bool try_fetch(Lock& lock, std::span<Block* const> blocks, const KnownStream& stream);
  [[nodiscard]] PinCensus count_pins(std::span<Block* const> wanted) const;
  void copy_in(Lock& lock, Block& block, const KnownStream& stream);

  Store& store_;
  Ladder& ladder_;
  std::chrono::milliseconds patience_;
};

}  // namespace berth::detail
