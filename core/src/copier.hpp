#pragma once

#include <cstddef>
#include <span>

#include "core/src/device.hpp"

namespace berth::detail {

struct Transfer {
  Location to;
  Location from;
  std::size_t bytes = 0;
};

/// Turns moves into copies that the backend accepts: neighbours go as one, and a slide that overlaps itself
/// goes in pieces where the backend cannot overlap a copy. It runs unlocked, one rebalance at a time.
class Copier {
 public:
  Copier(Device& device, Location scratch, std::size_t scratch_bytes) noexcept
      : device_(device), scratch_(scratch), scratch_bytes_(scratch_bytes) {}

  /// Enqueues the transfers in order, and counts those that it has in `done`. If it throws, the rest are
  /// untouched, or else the device is marked as lost.
  void run(std::span<const Transfer> transfers, Stream stream, std::size_t& done);

 private:
  void slide(const Transfer& transfer, Stream stream);
  void copy(const Transfer& transfer, Stream stream);

  Device& device_;
  Location scratch_;
  std::size_t scratch_bytes_;
};

}  // namespace berth::detail
