#pragma once

#include <cstddef>
#include <cstdint>

#include <berth/access.hpp>
#include <berth/detail/atomic.hpp>
#include <berth/stream.hpp>

namespace berth::detail {

struct ForeignUse;
struct HandleAccess;

/// The part of a block's record that Handles and Pins reach without the allocator's lock.
///
/// All that they race over is in one word, so that pinning is one atomic add. Whoever makes the word
/// `is_abandoned` frees the block: the Handle, or the last Pin.
struct Binding {
  static constexpr std::uint64_t pin_mask = 0xffff'ffff;
  static constexpr std::uint64_t moving = 1ULL << 32U;      ///< Claimed by a rebalance; pins wait.
  static constexpr std::uint64_t released = 1ULL << 33U;    ///< No Handle owns the block.
  static constexpr std::uint64_t supervised = 1ULL << 34U;  ///< A pin must go through the allocator.
  static constexpr std::uint64_t leaving = 1ULL << 35U;     ///< For another allocator; references wait.
  static constexpr std::uint64_t migrated = 1ULL << 36U;    ///< It came from another; see `Trails`.
  static constexpr std::uint64_t tracked = 1ULL << 37U;     ///< Its pins are noted; see `Residences`.
  static constexpr std::uint64_t spilled = 1ULL << 38U;     ///< Its bytes are in a tier. It is `tracked` too.
  static constexpr unsigned generation_shift = 40;          ///< Above: which binding of the record this is.

  [[nodiscard]] static constexpr bool is_abandoned(std::uint64_t word) noexcept {
    return (word & (pin_mask | released)) == released;
  }

  Atomic<std::uint64_t> state{released};
  void* address = nullptr;  ///< Changes only while `moving` or `spilled`.
  std::size_t size = 0;
};

// The slow paths behind the inline members of Handle and Pin.

/// Waits for a move in flight, then orders `stream` after the block's arrival.
[[nodiscard]] ForeignUse* finish_pin(Binding& binding, Stream stream, Access access);
/// Waits for a move in flight, and on the host for the block's arrival.
[[nodiscard]] ForeignUse* finish_host_pin(Binding& binding, Access access);
/// Marks the point in an unattached stream, or in a recording, at which a pin was dropped.
void end_foreign_use(Binding& binding, ForeignUse& use) noexcept;
void free_abandoned(Binding& binding) noexcept;

}  // namespace berth::detail
