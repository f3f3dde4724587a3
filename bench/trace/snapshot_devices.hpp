#pragma once

#include <compare>
#include <map>
#include <span>

#include "bench/trace/pickle.hpp"

namespace berth::bench {

inline constexpr const char* how_to_record =
    "Call torch.cuda.memory._record_memory_history() before the work, and "
    "torch.cuda.memory._dump_snapshot(FILE) after it";

/// What a device has in a snapshot. The busiest is the greatest.
struct DeviceActivity {
  std::size_t allocations = 0;
  std::size_t events = 0;
  std::uint64_t reserved_bytes = 0;

  friend auto operator<=>(const DeviceActivity&, const DeviceActivity&) = default;
};

/// Those that have any events or segments. Throws `TraceError` if there is none, or the pickle is no
/// snapshot.
[[nodiscard]] std::map<std::size_t, DeviceActivity> devices_in(const Pickle& pickle);
/// Of all devices, at the end.
[[nodiscard]] std::span<const Pickle::Value> segments_in(const Pickle& pickle);

}  // namespace berth::bench
