#pragma once

#include <algorithm>
#include <map>
#include <mutex>

#include "sides.hpp"

namespace berth::cuda_shim {

/// Each device's memory fraction. It is one limit for Berth and the previous allocator, so each gets what
/// the other has left. Thread-safe.
class Fractions {
 public:
  [[nodiscard]] double of(DeviceIndex device) {
    const std::lock_guard guard(mutex_);
    return devices_[device].fraction;
  }

  void set(DeviceIndex device, double fraction) {
    const std::lock_guard guard(mutex_);
    devices_[device].fraction = fraction;
    tell_berth(device);
  }

  /// Call it when the previous allocator may have taken or released memory. Returns whether Berth has gained.
  bool update(DeviceIndex device) {
    const std::lock_guard guard(mutex_);
    const double before = devices_[device].berths;
    if (devices_[device].fraction < 1) tell_berth(device);
    return devices_[device].berths > before;
  }

  /// Before a request of the previous allocator, whose own recovery cannot reach Berth's idle memory.
  void make_room_for_previous(DeviceIndex device, std::size_t bytes) {
    if (!berth->is_started(device)) return;
    const auto [free, total] = previous->getMemoryInfo(device);
    const double fraction = of(device);
    const auto left = [&, total = total] {
      return fraction - share(berth->figures(device, false).reserved_bytes.all.current, total);
    };
    const bool is_limited = fraction < 1 && native != nullptr;
    // It takes a segment of up to 20 MiB for a smaller request.
    const std::size_t needed = std::max<std::size_t>(bytes, 20 << 20);
    if (needed > free || (is_limited && share(needed, total) > left() - share_of_previous(device)))
      berth->trim(device);
    if (is_limited) native->setMemoryFraction(std::max(left(), 0.0), device);
  }

 private:
  struct Device {
    double fraction = 1;
    double berths = 1;
  };

  [[nodiscard]] static double share(auto bytes, std::size_t total) noexcept {
    return static_cast<double>(bytes) / static_cast<double>(total);
  }
  [[nodiscard]] static double share_of_previous(DeviceIndex device) {
    if (native == nullptr || !native->initialized() || device >= c10::cuda::device_count()) return 0;
    const std::int64_t reserved = native->getDeviceStats(device).reserved_bytes[0].current;
    // Asking for the total would make a context.
    return reserved != 0 ? share(reserved, native->getMemoryInfo(device).second) : 0;
  }

  void tell_berth(DeviceIndex device) {
    Device& own = devices_[device];
    own.berths = own.fraction < 1 ? std::max(own.fraction - share_of_previous(device), 0.0) : 1;
    berth->set_share(device, own.berths);
  }

  std::mutex mutex_;
  std::map<DeviceIndex, Device> devices_;
};

}  // namespace berth::cuda_shim
