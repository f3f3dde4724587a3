#pragma once

#include <atomic>
#include <cassert>
#include <cstdint>
#include <functional>
#include <mutex>
#include <thread>

#include "core/internal/spin_lock.hpp"

namespace berth::detail {

/// An allocator's lock: a spin lock for nanoseconds of bookkeeping, and a lock that sleeps for all that is
/// slow.
///
/// Its *owner* may use every part of the allocator. Before slow work, such as a call of the backend, the
/// owner opens a `SlowWork` scope. That lets go of the spin lock, and threads that want to own the lock then
/// sleep. So a policy is still called by one thread at a time.
///
/// A free must never wait for slow work, which may itself be waiting for that free. It comes in meanwhile as
/// a *guest*. A guest may look blocks up, mark one as freed, count it and tell the watchers. It leaves the
/// rest as *chores*, which the owner does as it unlocks.
class alignas(64) AllocatorLock {
 public:
  /// `do_chores` is called by an owner, must not throw, and may return as a guest.
  explicit AllocatorLock(std::function<void()> do_chores) noexcept : do_chores_(std::move(do_chores)) {}

  [[nodiscard, gnu::always_inline]] bool try_lock() noexcept {
    if (!try_enter()) return false;
    if (is_guest()) [[unlikely]] {
      leave();
      return false;
    }
    return true;
  }
  void lock() noexcept {
    if (!try_lock()) [[unlikely]] {
      lock_after_failing();
    }
  }
  /// Backs off before it tries, so that the owner can run many calls with the bookkeeping in its own cache.
  void lock_after_failing() noexcept;
  /// Makes the caller the owner or, during another thread's slow work, a guest.
  void lock_or_visit() noexcept {
    if (!try_enter()) [[unlikely]] {
      visit_after_failing();
    }
  }
  void visit_after_failing() noexcept;

  [[gnu::always_inline]] void unlock() noexcept { is_quiet() ? unlock_at_once() : unlock_slowly(); }
  /// For an owner. Any chores are left to the next one.
  void unlock_at_once() noexcept {
    assert(!is_guest());
    leave();
  }

  // The caller holds the lock for these.

  [[nodiscard]] bool is_guest() const noexcept {
    assert(is_this_thread(spinner_));
    return workers() != 0;
  }
  void become_owner() noexcept;
  void add_chore() noexcept { has_chores_.store(true, std::memory_order_relaxed); }
  [[nodiscard]] bool has_chores() const noexcept { return has_chores_.load(std::memory_order_relaxed); }
  /// Whether the caller is the owner, with nothing left to do.
  [[nodiscard]] bool is_quiet() const noexcept { return !has_chores() && !is_guest(); }
  /// Does an owner's chores now. That may drop the lock, and the caller may then be a guest.
  void catch_up() noexcept;

  // For assertions alone: a build without them does not note who holds the spin lock.

  [[nodiscard]] bool may_block() const noexcept { return !is_this_thread(spinner_); }
  [[nodiscard]] bool is_owned() const noexcept {
    return is_this_thread(sleeper_) || (is_this_thread(spinner_) && !is_guest());
  }

 private:
  friend class SlowWork;
  using Thread = std::atomic<std::thread::id>;

  [[nodiscard]] static bool is_this_thread(const Thread& thread) noexcept {
    return thread.load(std::memory_order_relaxed) == std::this_thread::get_id();
  }

  [[nodiscard]] bool try_enter() noexcept {
    if (is_held_.exchange(true, std::memory_order_acquire)) return false;
    assert(spinner_.exchange(std::this_thread::get_id(), std::memory_order_relaxed) == std::thread::id());
    return true;
  }

  void leave() noexcept {
    assert(spinner_.exchange({}, std::memory_order_relaxed) == std::this_thread::get_id());
    is_held_.store(false, std::memory_order_release);
  }

  void unlock_slowly() noexcept;
  /// Takes the spin lock as soon as it is free.
  void enter() noexcept;
  [[nodiscard]] bool is_free() const noexcept { return !is_held_.load(std::memory_order_relaxed); }
  [[nodiscard]] std::uint32_t workers() const noexcept { return workers_.load(std::memory_order_relaxed); }

  /// The spin lock. One word with the workers would need a compare-and-swap, which is slower than an
  /// exchange.
  Atomic<bool> is_held_{false};
  std::atomic<std::uint32_t> workers_{0};  ///< The threads in slow work. It changes under the spin lock.
  std::atomic<bool> has_chores_{false};
  Thread spinner_{};
  Thread sleeper_{};  ///< The owner, during its slow work.
  std::function<void()> do_chores_;
};

using Lock = std::unique_lock<AllocatorLock>;

/// For frees and look-ups, which wait for no slow work.
[[nodiscard]] inline Lock lock_or_visit(AllocatorLock& lock) noexcept {
  lock.lock_or_visit();
  return {lock, std::adopt_lock};
}

/// Lets go of the spin lock for a scope, while no other thread can become the owner. Live blocks may be freed
/// meanwhile, and nothing else changes. Scopes nest.
class SlowWork {
 public:
  explicit SlowWork(AllocatorLock& lock) noexcept;
  SlowWork(const SlowWork&) = delete;
  SlowWork& operator=(const SlowWork&) = delete;
  ~SlowWork();

 private:
  enum class Role : std::uint8_t { owner, guest, nested };

  AllocatorLock& lock_;
  Role role_ = Role::nested;
};

/// Drops the lock for a scope, for a copy or for the user's code. Anything may change meanwhile.
class Unlocked {
 public:
  enum class Return : std::uint8_t { as_owner, as_owner_or_guest };

  explicit Unlocked(AllocatorLock& lock, Return way = Return::as_owner) noexcept : lock_(lock), way_(way) {
    lock_.unlock();
  }
  Unlocked(const Unlocked&) = delete;
  Unlocked& operator=(const Unlocked&) = delete;
  ~Unlocked() { way_ == Return::as_owner ? lock_.lock() : lock_.lock_or_visit(); }

 private:
  AllocatorLock& lock_;
  Return way_;
};

/// For the lock's owner, who must not keep it while waiting for a turn.
[[nodiscard]] inline std::unique_lock<FairLock> take_turn(FairLock& turn, AllocatorLock& lock) {
  if (std::unique_lock taken(turn, std::try_to_lock); taken) return taken;
  const Unlocked unlocked(lock);
  return std::unique_lock(turn);
}

}  // namespace berth::detail
