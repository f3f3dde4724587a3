#pragma once

#include <cstdint>

namespace berth::detail {

/// What memory has cost in a driver or the system, where one call of a backend may be many.
struct DriverCost {
  std::uint64_t calls = 0;  ///< That take, map or give back memory.
  std::uint64_t host_waits = 0;
};

/// Backends add to this. It is the thread's, so that allocators which share a backend each count their own.
[[nodiscard]] DriverCost& driver_cost_of_this_thread() noexcept;

}  // namespace berth::detail
