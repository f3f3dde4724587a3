#pragma once

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <exception>

#include "core/internal/allocator_access.hpp"

namespace berth::detail {

/// Trims an allocator whose idle memory has grown past an allowance. What a trim cannot release does not
/// count, or each later free would bring another. Thread-safe.
class IdleBound {
 public:
  /// For an allocator that has been replaced. It is small, yet a trim need not follow each free.
  [[nodiscard]] static std::size_t when_replaced(const Stats& now) noexcept {
    return std::max(1_MiB, now.live_bytes / 16);
  }

  /// Call it after frees, with about how many bytes they had. `allowance_for` takes the present `Stats`.
  template <class Allowance>
  void keep(AllocatorInterface& allocator, std::size_t freed_bytes, Allowance allowance_for) noexcept {
    const Stats now = counted_stats(allocator);
    const std::size_t idle = idle_bytes(now);
    const std::size_t floor = std::min(floor_.load(), idle - std::min(idle, freed_bytes));
    floor_ = floor;
    if (idle - floor >= allowance_for(now)) trim(allocator);
  }

  void trim(AllocatorInterface& allocator) noexcept {
    try {
      allocator.trim();
    } catch (const std::exception&) {
      // No one has asked for it. A lost device is told to whoever uses it next.
    }
    floor_ = idle_bytes(counted_stats(allocator));
  }

 private:
  [[nodiscard]] static std::size_t idle_bytes(const Stats& now) noexcept {
    return now.reserved_bytes - std::min(now.reserved_bytes, now.live_bytes - now.nonresident_bytes);
  }

  std::atomic<std::size_t> floor_{0};
};

}  // namespace berth::detail
