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

[[nodiscard]] constexpr bool overlap(Location one, std::size_t one_bytes, Location other,
                                     std::size_t other_bytes) noexcept {
  return one.segment == other.segment && one.offset < other.offset + other_bytes &&
         other.offset < one.offset + one_bytes;
}

/// Turns moves into copies that the backend accepts: neighbours go as one, and a slide that overlaps itself
/// goes in pieces where the backend cannot overlap a copy. It runs unlocked, one rebalance at a time.
class Copier {
 public:
  Copier(Device& device, Location scratch, std::size_t scratch_bytes) noexcept
      : device_(device), scratch_(scratch), scratch_bytes_(scratch_bytes) {}

  /// Enqueues the transfers in order.
  void run(std::span<const Transfer> transfers, Stream stream);

 private:
  void slide(const Transfer& transfer, Stream stream);
  void copy(const Transfer& transfer, Stream stream);

  Device& device_;
  Location scratch_;
  std::size_t scratch_bytes_;
};

}  // namespace berth::detail
