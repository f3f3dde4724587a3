#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

namespace berth::detail {

/// One call of a random workload. One that does not suit its block's state is skipped, so any part of a
/// sequence is a sequence too.
struct Step {
  enum class Call : std::uint8_t {
    // With no block in the slot.
    allocate,
    try_allocate,
    make_handle,
    // With a raw block.
    deallocate,
    reallocate,
    bind,
    use_raw,
    // With a Handle.
    reset,
    unbind,
    pin,
    try_pin,
    pin_reference,
    deep_copy,
    migrate,
    unbind_and_deallocate,
    copy,
    use_handle,
    use_on_host,
    bind_again,
    // With a pin.
    unpin,
    // With any slot.
    rebalance,
    trim,
    attach_stream,
    detach_stream,
    reset_peaks,
    toggle_observer,
    toggle_pressure_callback,
  };

  static constexpr std::size_t slots = 80;
  static constexpr std::size_t streams = 5;  ///< The first is the default stream.

  Call call = Call::allocate;
  std::size_t slot = 0;
  std::size_t stream = 0;
  std::size_t bytes = 0;
  std::size_t alignment = 0;
  bool zeroed = false;
  std::size_t free_bytes = 0;  ///< Of a rebalance.

  friend bool operator==(const Step&, const Step&) = default;
};

/// The same on every machine for the same arguments.
[[nodiscard]] std::vector<Step> generate_steps(std::uint64_t seed, std::size_t count,
                                               std::size_t largest_block, std::size_t slots = Step::slots);

/// A line of C++ for each.
[[nodiscard]] std::vector<std::string> describe_steps(std::span<const Step> steps);

}  // namespace berth::detail
