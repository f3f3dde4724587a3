#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include <berth/check.hpp>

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
    try_resize,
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
    hint_cold,
    copy,
    use_handle,
    use_on_host,
    pin_all,
    prefetch,
    hint_keep_resident,
    hint_none,
    bind_again,
    // With a pin.
    unpin,
    // With any slot.
    rebalance,
    trim,
    attach_stream,
    detach_stream,
    reset_peaks,
    mark_step,
    sleep,
    sleep_in_a_small_tier,
    discard,
    wake,
    keep_pages,
    share_pages,
    add_observer,
    remove_observer,
    set_pressure_callback,
    remove_pressure_callback,
  };

  static constexpr std::size_t slots = 80;
  static constexpr std::size_t streams = 5;  ///< The first is the default stream.
  static constexpr std::size_t pools = 3;    ///< The first is the default pool.

  Call call = Call::allocate;
  std::size_t slot = 0;
  std::size_t stream = 0;
  std::size_t bytes = 0;
  std::size_t alignment = 0;
  bool zeroed = false;
  std::size_t free_bytes = 0;  ///< Of a rebalance.
  /// For a reallocation 0 is the block's own, and for a sleep or a wake it is all.
  std::size_t pool = 0;
  std::size_t reserve = 0;
  bool has_thrown = false;  ///< When it was last taken, for want of room or by a planned fault.

  /// The other slot of a `pin_all`.
  [[nodiscard]] std::size_t partner() const noexcept { return slot ^ 1U; }

  /// Odd slots name their pool by a scope, and even ones by an option.
  [[nodiscard]] bool uses_scope() const noexcept {
    return pool != 0 && slot % 2 == 1 && call < Call::deallocate;
  }

  friend bool operator==(const Step&, const Step&) = default;
};

/// Which calls a sequence has.
enum class Mix : std::uint8_t {
  plain,       ///< All stay in the default pool, so that the policy gets all the work.
  with_pools,  ///< Many are on named pools, their sleep, and blocks with a reserve.
};

/// The same on every machine for the same arguments.
[[nodiscard]] std::vector<Step> generate_steps(std::uint64_t seed, std::size_t count,
                                               std::size_t largest_block, std::size_t slots = Step::slots,
                                               Mix mix = Mix::plain);

/// Ends the rule with `verdict`, to which it adds the seed and the body of a C++ function that takes these
/// steps: the variables that they need, then a line for each.
[[noreturn]] void fail_with_steps(check::Verdict verdict, std::span<const Step> steps,
                                  const check::Subject& subject, std::uint64_t seed, std::size_t capacity);

/// Runs a sequence, and says whether it failed. If it did, it may leave just the steps that were taken.
using Attempt = std::function<bool(std::vector<Step>& steps)>;

/// A shorter and plainer sequence that still fails. The number of attempts is bounded.
[[nodiscard]] std::vector<Step> shrink(std::vector<Step> failing, const Attempt& fails);

}  // namespace berth::detail
