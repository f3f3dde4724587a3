#pragma once

#include <array>
#include <atomic>
#include <cassert>
#include <cstdint>
#include <functional>
#include <mutex>
#include <thread>
#include <utility>

#include "core/internal/spin_lock.hpp"
#include "core/src/support/pass.hpp"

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
///
/// A thread that has the lock to itself becomes its *favourite*. It holds the spin lock by a `Pass`, which
/// the next other thread recalls. Threads that work in heaps of their own have passes too, and whoever takes
/// the lock recalls those, so no other code need know of them.
class alignas(64) AllocatorLock {  // NOLINT(clang-analyzer-optin.performance.Padding): the hot ones first.
 public:
  /// `do_chores` is called by an owner, must not throw, and may return as a guest. `recall_heaps` is called
  /// under the spin lock, and must not throw.
  AllocatorLock(std::function<void()> do_chores, std::function<void()> recall_heaps) noexcept;

  /// For the shortest paths. A thread that can enter this pass is the owner. It must call nothing else of the
  /// lock's before it either leaves the pass, or calls `hold_by`.
  [[nodiscard]] Pass& favourites_pass() const noexcept { return *favourite_.load(std::memory_order_relaxed); }
  void hold_by(Pass& pass) noexcept {
    assert(spinner_.exchange(std::this_thread::get_id(), std::memory_order_relaxed) == std::thread::id());
    held_by_ = &pass;
  }
  /// After `hold_by`: unlocks, unless there has been slow work or there are chores.
  [[nodiscard, gnu::always_inline]] bool try_unlock_as_favourite(Pass& pass) noexcept {
    if (held_by_ != &pass || has_chores()) [[unlikely]] {
      return false;
    }
    assert(!is_guest() && spinner_.exchange({}, std::memory_order_relaxed) == std::this_thread::get_id());
    pass.leave();
    return true;
  }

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
  [[nodiscard, gnu::always_inline]] bool try_lock_or_visit() noexcept { return try_enter(); }
  void visit_after_failing() noexcept;

  /// Takes the spin lock with no heap recalled, unless there is slow work. While heaps are at work, the
  /// caller may touch only what they do not. It ends with `unlock_at_once`. One that `is_eager` does not back
  /// off at first.
  [[nodiscard]] bool try_lock_beside_heaps(bool is_eager) noexcept;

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

  /// The next thread to take the lock must recall the heaps.
  void note_heap_at_work() noexcept { has_heaps_at_work_ = true; }
  /// For a forked child, where they do not exist.
  void forget_waiters() noexcept {
    promised_to_ = 0;
    nappers_ = 0;
  }

  // For assertions alone: a build without them does not note who holds the spin lock.

  [[nodiscard]] bool may_block() const noexcept { return !is_this_thread(spinner_); }
  [[nodiscard]] bool is_owned() const noexcept {
    return is_this_thread(sleeper_) || (is_this_thread(spinner_) && !is_guest());
  }

 private:
  friend class SlowWork;
  class Waiter;
  using Thread = std::atomic<std::thread::id>;

  [[nodiscard]] static bool is_this_thread(const Thread& thread) noexcept {
    return thread.load(std::memory_order_relaxed) == std::this_thread::get_id();
  }

  [[nodiscard, gnu::always_inline]] bool try_enter() noexcept {
    Pass* const pass = favourite_.load(std::memory_order_relaxed);
    if (pass->thread() != this_thread_key()) return try_enter_by_exchange();
    if (pass->is_in_use()) return false;
    if (!pass->try_enter()) return try_enter_by_exchange();
    hold_by(*pass);
    return true;
  }
  [[nodiscard]] bool try_enter_by_exchange() noexcept {
    const ThreadKey self = this_thread_key();
    if (is_promised_to_another(self) || !try_spin_lock()) return false;
    calls_in_a_row_ = std::exchange(last_thread_, self) == self ? calls_in_a_row_ + 1 : 1;
    if (has_heaps_at_work_ || calls_in_a_row_ >= calls_for_favour_) [[unlikely]] {
      recall_heaps_or_grant_favour();
    }
    return true;
  }
  /// A promise does not hold during slow work, since its waiter may be asleep until that ends.
  [[nodiscard]] bool is_promised_to_another(ThreadKey self) const noexcept {
    const ThreadKey waiter = promised_to_.load(std::memory_order_relaxed);
    return waiter != 0 && waiter != self && workers() == 0;
  }
  [[nodiscard]] bool try_spin_lock() noexcept {
    if (is_held_.exchange(true, std::memory_order_acquire)) return false;
    if (favourite_.load(std::memory_order_relaxed)->is_valid()) [[unlikely]] {
      recall_favour();
    }
    assert(spinner_.exchange(std::this_thread::get_id(), std::memory_order_relaxed) == std::thread::id());
    held_by_ = nullptr;
    return true;
  }
  void recall_favour() noexcept;
  void recall_heaps_or_grant_favour() noexcept;

  void leave() noexcept {
    assert(spinner_.exchange({}, std::memory_order_relaxed) == std::this_thread::get_id());
    held_by_ != nullptr ? held_by_->leave() : is_held_.store(false, std::memory_order_release);
  }
  /// A favourite never looks for slow work, so it ceases to be one before it begins any.
  void leave_for_slow_work() noexcept;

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
  bool has_heaps_at_work_ = false;
  std::atomic<Pass*> favourite_;  ///< If there is none, the first pass, which is no thread's.
  Pass* held_by_ = nullptr;       ///< Null if the holder has made the exchange.
  std::atomic<ThreadKey> promised_to_{0};
  ThreadKey last_thread_ = 0;
  std::uint64_t calls_in_a_row_ = 0;
  std::uint64_t calls_for_favour_;
  /// A thread may be about to write to a pass that it has lost, so none goes to another thread.
  std::array<Pass, 16> passes_;
  std::atomic<unsigned> nappers_{0};
  std::atomic<std::uint32_t> ended_works_{0};  ///< The owners' scopes of slow work so far.
  Thread spinner_{};
  Thread sleeper_{};  ///< The owner, during its slow work.
  std::function<void()> do_chores_;
  std::function<void()> recall_heaps_;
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
