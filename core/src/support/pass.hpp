#pragma once

#include <atomic>
#include <cassert>
#include <cstdint>
#include <span>

#include <berth/detail/atomic.hpp>

namespace berth::detail {

/// Tells running threads apart, in one instruction. A new thread may get the key of one that has ended, and
/// then inherits its passes.
using ThreadKey = std::uintptr_t;

[[nodiscard, gnu::always_inline]] inline ThreadKey this_thread_key() noexcept {
  return reinterpret_cast<ThreadKey>(__builtin_thread_pointer());
}

/// One thread's right to use some data with no atomic exchange, until another thread recalls it.
///
/// The thread says that it is inside, and then looks whether the pass is valid. A recall does the same the
/// other way round. That needs a fence on both sides, so the recall has the system run one on every thread.
class Pass {
 public:
  /// Whether the system has such fences. The first call in a process that has threads takes milliseconds.
  [[nodiscard]] static bool is_supported() noexcept;

  /// 0 until it has been given to a thread, which then keeps it.
  [[nodiscard]] ThreadKey thread() const noexcept { return thread_.load(std::memory_order_relaxed); }
  void give_to_this_thread() noexcept { thread_.store(this_thread_key(), std::memory_order_relaxed); }
  [[nodiscard]] bool is_valid() const noexcept {
    return state_.load(std::memory_order_acquire) == State::valid;
  }

  [[nodiscard, gnu::always_inline]] bool try_enter_if_own() noexcept {
    if (thread() != this_thread_key()) [[unlikely]] {
      return false;
    }
    return try_enter();
  }

  // Only its thread calls these.

  [[nodiscard, gnu::always_inline]] bool try_enter() noexcept {
    assert(thread() == this_thread_key() && !is_in_use());
    is_in_use_.store(true, std::memory_order_relaxed);
    std::atomic_signal_fence(std::memory_order_seq_cst);
    if (is_valid()) [[likely]] {
      return true;
    }
    leave();
    return false;
  }
  [[gnu::always_inline]] void leave() noexcept { is_in_use_.store(false, std::memory_order_release); }
  [[nodiscard]] bool is_in_use() const noexcept { return is_in_use_.load(std::memory_order_acquire); }
  /// The caller keeps recalls away.
  void renew() noexcept {
    is_in_use_.store(false, std::memory_order_relaxed);  // A fork may have cut an earlier thread short.
    state_.store(State::valid, std::memory_order_relaxed);
  }
  /// The data is not touched after this. It spares a recall the fence.
  void give_up() noexcept { state_.store(State::given_up, std::memory_order_release); }

  /// Returns once none is valid or in use. One thread at a time calls it.
  static void recall(std::span<Pass* const> passes) noexcept;

 private:
  enum class State : std::uint8_t { given_up, valid, recalled };

  [[nodiscard]] bool is_given_up() const noexcept {
    return state_.load(std::memory_order_acquire) == State::given_up;
  }

  std::atomic<ThreadKey> thread_{0};
  Atomic<State> state_{State::given_up};
  Atomic<bool> is_in_use_{false};
};

}  // namespace berth::detail
