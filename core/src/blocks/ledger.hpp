#pragma once

#include <algorithm>
#include <atomic>
#include <cassert>
#include <chrono>
#include <cstddef>
#include <cstdint>

#include "core/src/blocks/block.hpp"

namespace berth::detail {

/// A count that changes under the lock, and may be read without it.
class Gauge {
 public:
  // NOLINTNEXTLINE(google-explicit-constructor): it stands for its number.
  operator std::size_t() const noexcept { return value_.load(std::memory_order_relaxed); }
  /// Returns the new value.
  std::size_t operator+=(std::size_t amount) noexcept {
    const std::size_t value = *this + amount;
    value_.store(value, std::memory_order_relaxed);
    return value;
  }
  void operator-=(std::size_t amount) noexcept { *this += 0 - amount; }

 private:
  std::atomic<std::size_t> value_{0};
};

/// Counts live blocks. The caller holds the lock.
struct Ledger {
  /// Counts a scope as time that a caller waits for the tiers. It begins and ends under the lock.
  class [[nodiscard]] Wait {
   public:
    explicit Wait(Ledger& ledger) noexcept : ledger_(ledger), outer_(ledger.waited) {}
    Wait(const Wait&) = delete;
    Wait& operator=(const Wait&) = delete;
    /// Waits that overlap count once.
    ~Wait() {
      ledger_.waited = std::max(ledger_.waited, outer_ + (std::chrono::steady_clock::now() - start_));
    }

   private:
    Ledger& ledger_;
    std::chrono::nanoseconds outer_;
    std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
  };

  [[gnu::always_inline]] void add(const Block& block, std::size_t bytes) noexcept {
    ++allocations;
    placed_bytes += block.placement.size;
    if (const std::size_t live = live_bytes += bytes; live > peak_live_bytes) [[unlikely]] {
      peak_live_bytes = live;
    }
  }

  [[gnu::always_inline]] void remove(const Block& block) noexcept {
    assert(frees < allocations && block.size <= live_bytes && block.placement.size <= placed_bytes);
    ++frees;
    placed_bytes -= block.placement.size;
    live_bytes -= block.size;
  }

  void note_peak() noexcept { peak_live_bytes = std::max<std::size_t>(peak_live_bytes, live_bytes); }

  /// For a live block that keeps its place while its memory goes, and comes back.
  void page_out(const Block& block) noexcept {
    placed_bytes -= block.placement.size;
    nonresident_bytes += block.size;
  }
  void page_in(const Block& block) noexcept {
    placed_bytes += block.placement.size;
    nonresident_bytes -= block.size;
  }

  [[nodiscard]] std::size_t live_blocks() const noexcept { return allocations - frees; }
  [[nodiscard]] std::uint64_t calls() const noexcept { return allocations + frees; }
  /// Differs whenever a block has come or gone.
  [[nodiscard]] std::uint64_t version() const noexcept { return calls() + passages; }

  Gauge live_bytes;
  std::uint64_t allocations = 0;
  std::size_t placed_bytes = 0;  ///< The live blocks that have memory, with their rounding.
  std::uint64_t frees = 0;
  std::size_t peak_live_bytes = 0;
  std::uint64_t moved_bytes = 0;
  std::uint64_t copied_bytes = 0;
  std::uint64_t spilled_bytes = 0;
  std::uint64_t restored_bytes = 0;
  std::size_t nonresident_bytes = 0;
  std::uint64_t passages = 0;  ///< Of blocks, to a tier or back.
  std::chrono::nanoseconds waited{};
  std::uint64_t missed_uses = 0;
};

}  // namespace berth::detail
