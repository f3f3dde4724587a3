#pragma once

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <utility>

namespace berth::detail {

/// Judges when threads are busy enough to need heaps of their own, which cost memory. Most programs never
/// are: they take microseconds to use each block. The caller owns the lock.
class Crowding {
 public:
  /// For a thread that has waited for the lock. `calls` counts all so far. Returns whether to divide.
  [[nodiscard]] bool note_wait(std::uint64_t calls) noexcept {
    if (++waits_ % waits_between_looks != 0) return false;
    const Clock::time_point now = Clock::now();
    return is_busy(calls - std::exchange(calls_at_look_, calls), now - std::exchange(last_look_, now)) &&
           now >= not_before_;
  }
  void note_division(std::uint64_t calls) noexcept {
    divided_at_ = last_look_ = Clock::now();
    calls_at_look_ = calls;
  }
  /// An allocator that has to be whole again and again is divided ever less often.
  void note_reunion() noexcept {
    const Clock::time_point now = Clock::now();
    rest_ = now - divided_at_ > 8 * rest_ ? shortest_rest : std::min(2 * rest_, longest_rest);
    not_before_ = now + rest_;
  }

  // While it is divided.
  [[nodiscard]] bool is_time_to_look() const noexcept { return Clock::now() - last_look_ >= shortest_look; }
  /// `busiest` counts the calls of the thread that has made the most since the last look.
  [[nodiscard]] bool has_passed(std::uint64_t calls, std::uint64_t busiest) noexcept {
    const Clock::time_point now = Clock::now();
    const std::uint64_t others = calls - std::exchange(calls_at_look_, calls) - busiest;
    return !is_busy(slack * others, now - std::exchange(last_look_, now));
  }

 private:
  using Clock = std::chrono::steady_clock;

  static constexpr std::uint64_t waits_between_looks = 32;
  /// With less time than this for each call, threads spend much of theirs on the lock.
  static constexpr std::chrono::nanoseconds busy_call{500};
  static constexpr std::uint64_t slack = 4;
  /// Some of the system's time slices.
  static constexpr std::chrono::milliseconds shortest_look{20};
  static constexpr std::chrono::milliseconds shortest_rest{1};
  static constexpr std::chrono::milliseconds longest_rest{4000};

  [[nodiscard]] static bool is_busy(std::uint64_t calls, Clock::duration time) noexcept {
    return std::cmp_greater(calls, time / busy_call);
  }

  std::uint64_t waits_ = 0;
  std::uint64_t calls_at_look_ = 0;
  Clock::time_point last_look_;
  Clock::time_point divided_at_;
  Clock::time_point not_before_;
  std::chrono::milliseconds rest_ = shortest_rest;
};

}  // namespace berth::detail
