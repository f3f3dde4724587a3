#pragma once

#include <cstddef>
#include <cstdint>
#include <string>

#include <berth/detail/api.hpp>

BERTH_BEGIN_API
namespace berth {

/// An allocator's figures at one instant. They are exact, not sampled.
struct Stats {
  std::size_t live_bytes = 0;      ///< As requested, before rounding.
  std::size_t reserved_bytes = 0;  ///< All that is held from the backend.
  std::size_t live_blocks = 0;
  std::size_t peak_live_bytes = 0;
  std::size_t peak_reserved_bytes = 0;
  std::size_t largest_free_bytes = 0;  ///< The longest free range within what is reserved.
  std::uint64_t moved_bytes = 0;       ///< The sizes of the blocks moved, on request or automatically.
  std::uint64_t backend_calls = 0;     ///< Calls to take, remap or give back memory, refused ones too.
  std::uint64_t misuses = 0;
  std::uint64_t remapped_bytes = 0;         ///< Of the pages that were taken from one address to another.
  std::uint64_t spilled_bytes = 0;          ///< Written to tiers, as large as they are on the device.
  std::uint64_t restored_bytes = 0;         ///< Brought back from tiers.
  std::size_t nonresident_bytes = 0;        ///< The part of `live_bytes` that is spilled or asleep now.
  std::uint64_t planned_allocations = 0;    ///< Under `planned`: served from the plan.
  std::uint64_t unplanned_allocations = 0;  ///< Served from its fallback pool.
  /// The calls to take, map or give back memory as the driver or the system sees them. On CUDA one of the
  /// `backend_calls` can be many.
  std::uint64_t driver_calls = 0;
  /// How often the host has waited for the device, to give memory back or to pass it to another place or
  /// stream.
  std::uint64_t host_waits = 0;
  std::uint64_t copied_bytes = 0;  ///< By `reallocate`, where it could not pass the block's pages on.

  friend bool operator==(const Stats&, const Stats&) noexcept = default;
};

/// A named pool's figures. What the named pools leave of an allocator's figures is the default pool's.
struct PoolStats {
  std::string name;
  bool asleep = false;
  bool keeps_pages = false;
  std::size_t live_bytes = 0;  ///< Asleep or not.
  std::size_t reserved_bytes = 0;
  std::size_t live_blocks = 0;
  std::size_t peak_live_bytes = 0;
  std::size_t peak_reserved_bytes = 0;

  friend bool operator==(const PoolStats&, const PoolStats&) = default;
};

/// What one call of `rebalance` did.
struct RebalanceResult {
  std::size_t moved_bytes = 0;
  std::size_t moved_blocks = 0;
  std::size_t skipped_pinned = 0;  ///< Blocks that would have moved but for a pin.
  /// The rebalance has ended, though a hole that opened meanwhile may remain. False if `max_bytes` ended
  /// this call first, or other threads kept changing the layout.
  bool complete = false;
  std::size_t cancelled_moves = 0;  ///< Moves that were planned, and then lost to a pin that came first.
  std::size_t freed_bytes = 0;      ///< Of the blocks that left the device for `free_bytes`.
};

}  // namespace berth
BERTH_END_API
