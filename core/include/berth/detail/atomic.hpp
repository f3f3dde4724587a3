#pragma once

#include <atomic>
#include <cstdint>

// The atomics that threads race over. In Berth's own test builds a scheduler may stop a thread before each
// use.

namespace berth::detail {

enum class Turn : std::uint8_t { read, write, wait };

#ifndef BERTH_SCHEDULING_POINTS

template <class T>
using Atomic = std::atomic<T>;

[[nodiscard]] constexpr bool offer_turn(Turn /*turn*/) noexcept { return false; }
[[nodiscard]] constexpr bool is_scheduled() noexcept { return false; }

#else

using Scheduler = void (*)(Turn);
inline constinit thread_local Scheduler scheduler_of_thread = nullptr;

[[nodiscard]] inline bool is_scheduled() noexcept { return scheduler_of_thread != nullptr; }

/// Returns whether this thread has a scheduler.
inline bool offer_turn(Turn turn) noexcept {
  if (scheduler_of_thread != nullptr) scheduler_of_thread(turn);
  return scheduler_of_thread != nullptr;
}

template <class T>
class Atomic {
 public:
  using Order = std::memory_order;

  constexpr explicit Atomic(T value) noexcept : value_(value) {}

  [[nodiscard]] T load(Order order = Order::seq_cst) const noexcept {
    offer_turn(Turn::read);
    return value_.load(order);
  }
  void store(T value, Order order = Order::seq_cst) noexcept { to_write().store(value, order); }
  T exchange(T value, Order order) noexcept { return to_write().exchange(value, order); }
  T fetch_add(T value, Order order = Order::seq_cst) noexcept { return to_write().fetch_add(value, order); }
  T fetch_sub(T value, Order order = Order::seq_cst) noexcept { return to_write().fetch_sub(value, order); }
  T fetch_or(T value, Order order = Order::seq_cst) noexcept { return to_write().fetch_or(value, order); }
  T fetch_and(T value, Order order = Order::seq_cst) noexcept { return to_write().fetch_and(value, order); }
  bool compare_exchange_strong(T& expected, T value, Order order) noexcept {
    return to_write().compare_exchange_strong(expected, value, order);
  }
  /// Strong, so that a schedule can be run again.
  bool compare_exchange_weak(T& expected, T value, Order order) noexcept {
    return compare_exchange_strong(expected, value, order);
  }

 private:
  std::atomic<T>& to_write() noexcept {
    offer_turn(Turn::write);
    return value_;
  }

  std::atomic<T> value_;
};

#endif

}  // namespace berth::detail
