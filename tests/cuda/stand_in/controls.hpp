#pragma once

#include <cstddef>

namespace berth::stand_in {

/// For `set_lag`: work runs only when the host waits for it.
inline constexpr std::size_t as_late_as_possible = ~std::size_t{0};

/// What tests can ask of the stand-in, through its symbol `berth_stand_in`. A real driver has no such symbol.
/// None needs `cuInit`. `tests/cuda_python/stand_in.py` has the members in the same order.
struct Controls {
  /// How many calls it has refused, and how much late work has faulted, since this was last asked.
  std::size_t (*take_refusals)();
  /// How often the program has called a function. With null, all of them; with `*Name`, all that end so.
  std::size_t (*calls)(const char* function);
  /// Makes the next `count` calls of a function do nothing and return `result`.
  void (*fail)(const char* function, int result, std::size_t count);
  /// Allocations, registrations, events, modules, pools and pages that exist.
  std::size_t (*live_objects)();

  /// The bytes that this process holds on a device, with those that its pools keep.
  std::size_t (*used)(int device);
  std::size_t (*peak)(int device);
  void (*reset_peak)(int device);
  /// Whether the device has finished every kernel, copy and fill.
  bool (*is_idle)(int device);
  /// Whether a kernel on the device may touch the address.
  bool (*can_reach)(int device, const void* address);
  /// Whether the page that is mapped at the address was made with the flag for RDMA.
  bool (*is_rdma_capable)(const void* address);

  // Settings. Each C++ test ends with `restore_defaults`.

  /// How many devices it says that there are, up to its two.
  void (*set_device_count)(int count);
  /// The size of each device.
  void (*set_device_bytes)(std::size_t bytes);
  /// How much of a device other processes hold.
  void (*hold)(int device, std::size_t bytes);
  /// Each stream runs at most this many pieces of work behind the host.
  void (*set_lag)(std::size_t pieces);
  void (*set_attribute)(int device, int attribute, int value);
  void (*set_can_be_peers)(bool can);
  /// Whether a new stream may get a dead one's handle. If not, every use of a dead stream is seen.
  void (*set_reuses_streams)(bool reuses);
  /// Device memory that is allocated from now on has no contents, and reads as zeros.
  void (*keep_addresses_only)();
  void (*restore_defaults)();
};

}  // namespace berth::stand_in
