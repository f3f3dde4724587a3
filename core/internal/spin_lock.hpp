#pragma once

#include <atomic>
#include <cstdint>
#include <mutex>

#include <berth/detail/atomic.hpp>

namespace berth::detail {

/// Waits a little longer each time: by spinning, then by yielding, then by sleeping.
class Backoff {
 public:
  void pause() noexcept;

 private:
  unsigned round_ = 0;
};

/// A lock for critical sections of a few nanoseconds. Taking it is one exchange and leaving it one store.
///
/// Waiters stay away for microseconds at a time. That lets the holder run many calls while the allocator's
/// records are in its cache, which beats handing the lock, and the records, to another core each call.
/// They end up asleep, so a holder that is preempted or inside a driver call wastes no core.
class SpinLock {
 public:
  [[nodiscard]] bool try_lock() noexcept { return !held_.exchange(true, std::memory_order_acquire); }
  void lock() noexcept {
    if (!try_lock()) [[unlikely]] {
      lock_after_failing();
    }
  }
  /// Backs off before it tries.
  void lock_after_failing() noexcept;
  void unlock() noexcept { held_.store(false, std::memory_order_release); }

 private:
  Atomic<bool> held_{false};
};

using Lock = std::unique_lock<SpinLock>;

/// Drops a held lock for a scope.
class Unlocked {
 public:
  explicit Unlocked(SpinLock& lock) noexcept : lock_(lock) { lock_.unlock(); }
  explicit Unlocked(Lock& lock) noexcept : Unlocked(*lock.mutex()) {}
  Unlocked(const Unlocked&) = delete;
  Unlocked& operator=(const Unlocked&) = delete;
  ~Unlocked() { lock_.lock(); }

 private:
  SpinLock& lock_;
};

/// Lets one thread through at a time, first come first served, so that a thread which rebalances without
/// pause starves no one. It is held across long copies, while the allocator's lock is not.
class Turnstile {
 public:
  void lock() noexcept;
  [[nodiscard]] bool try_lock() noexcept;
  void unlock() noexcept { serving_.fetch_add(1, std::memory_order_release); }
  /// Unlocks in a forked child, where the threads that were queueing do not exist.
  void unlock_and_forget_queue() noexcept { serving_.store(next_ticket_.load()); }

 private:
  Atomic<std::uint64_t> next_ticket_{0};
  Atomic<std::uint64_t> serving_{0};
};

}  // namespace berth::detail
