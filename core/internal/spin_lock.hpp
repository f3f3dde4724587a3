#pragma once

#include <atomic>
#include <cstdint>
#include <mutex>

#include <berth/detail/atomic.hpp>

namespace berth::detail {

/// One step of spinning.
void relax() noexcept;

/// Waits a little longer each time: by spinning, then by yielding, then by sleeping.
class Backoff {
 public:
  void pause() noexcept;
  [[nodiscard]] bool is_napping() const noexcept { return round_ == spinning_rounds + yielding_rounds; }

 private:
  static constexpr unsigned spinning_rounds = 4;
  static constexpr unsigned yielding_rounds = 2;

  unsigned round_ = 0;
};

/// A lock for short sections that, unlike a mutex, a forked child can unlock.
class SpinLock {
 public:
  void lock() noexcept {
    for (Backoff backoff; held_.exchange(true, std::memory_order_acquire);) backoff.pause();
  }
  void unlock() noexcept { held_.store(false, std::memory_order_release); }

 private:
  Atomic<bool> held_{false};
};

/// Lets one thread through at a time, first come first served, so that a thread which rebalances without
/// pause starves no one. It is held across long copies, while the allocator's lock is not.
class FairLock {
 public:
  void lock() noexcept;
  [[nodiscard]] bool try_lock() noexcept;
  void unlock() noexcept { serving_.fetch_add(1, std::memory_order_release); }
  /// For its holder.
  [[nodiscard]] bool is_wanted() const noexcept {
    return next_ticket_.load(std::memory_order_relaxed) - serving_.load(std::memory_order_relaxed) > 1;
  }
  /// Unlocks in a forked child, where the threads that were queueing do not exist.
  void unlock_and_forget_queue() noexcept { serving_.store(next_ticket_.load()); }

 private:
  Atomic<std::uint64_t> next_ticket_{0};
  Atomic<std::uint64_t> serving_{0};
};

}  // namespace berth::detail
