#pragma once

#include <cstddef>
#include <cstdint>

#include <berth/access.hpp>
#include <berth/detail/atomic.hpp>
#include <berth/stream.hpp>

BERTH_BEGIN_API
namespace berth::detail {

struct FencedUse;
struct HandleAccess;

/// The part of a block that Handles and Pins reach without the allocator's lock.
///
/// All that they race over is in one word, so that pinning is one atomic add. Whoever makes the word
/// `is_abandoned` frees the block: the Handle, or the last Pin. The core's `Block` names the other bits.
struct Binding {
  static constexpr std::uint64_t pin_mask = 0x0fff'ffff;
  static constexpr std::uint64_t slow_pins = 0xf000'0000;  ///< With any of these, a pin asks the allocator.
  static constexpr std::uint64_t released = 1ULL << 32U;   ///< No Handle owns the block.
  static constexpr std::uint64_t spilled = 1ULL << 33U;    ///< Its bytes are in a tier.
  static constexpr std::uint64_t paged_out = 1ULL << 37U;  ///< It keeps its address, but has no memory.

  [[nodiscard]] static constexpr bool is_abandoned(std::uint64_t value) noexcept {
    return (value & (pin_mask | released)) == released;
  }

  Atomic<std::uint64_t> word{released};
  void* address = nullptr;  ///< Changes only while the core has claimed the block.
  std::size_t size = 0;
};

// The slow paths behind the inline members of Handle and Pin.

/// Waits for a move in flight, then orders `stream` after the block's arrival.
[[nodiscard]] FencedUse* finish_pin(Binding& binding, Stream stream, Access access);
/// Waits for a move in flight, and on the host for the block's arrival.
[[nodiscard]] FencedUse* finish_host_pin(Binding& binding, Access access);
/// Marks the point in an unattached stream, or in a recording, at which a pin was dropped.
void end_fenced_use(Binding& binding, FencedUse& use) noexcept;
void free_abandoned(Binding& binding) noexcept;

}  // namespace berth::detail
BERTH_END_API
