#include "core/src/support/allocator_lock.hpp"

#include <utility>

namespace berth::detail {

void AllocatorLock::lock_after_failing() noexcept {
  for (Backoff backoff;;) {
    backoff.pause();
    const std::uint32_t word = word_.load(std::memory_order_relaxed);
    if (word == 0 && try_lock()) return;
    if (word >= one_worker && backoff.is_napping()) word_.wait(word);
  }
}

void AllocatorLock::visit_after_failing() noexcept {
  if (word_.load(std::memory_order_relaxed) < one_worker) Backoff().pause();
  enter_beside_workers(0);
}

void AllocatorLock::enter_beside_workers(std::uint32_t leaving) noexcept {
  for (Backoff backoff;; backoff.pause()) {
    const std::uint32_t word = word_.load(std::memory_order_relaxed);
    if ((word & spun) != 0 || !try_enter(word, word - leaving + spun)) continue;
    workers_ = word - leaving;
    return;
  }
}

[[gnu::noinline]] void AllocatorLock::unlock_slowly() noexcept {
  catch_up();
  leave(std::exchange(workers_, 0));
}

void AllocatorLock::become_owner() noexcept {
  if (!is_guest()) return;
  leave(std::exchange(workers_, 0));
  lock();
}

void AllocatorLock::catch_up() noexcept {
  while (has_chores() && !is_guest()) {
    has_chores_.store(false, std::memory_order_relaxed);
    do_chores_();
  }
}

SlowWork::SlowWork(AllocatorLock& lock) noexcept : lock_(lock) {
  if (AllocatorLock::is_this_thread(lock.sleeper_)) return;
  role_ = lock.is_guest() ? Role::guest : Role::owner;
  if (role_ == Role::owner) lock.sleeper_.store(std::this_thread::get_id(), std::memory_order_relaxed);
  lock.leave(std::exchange(lock.workers_, 0) + AllocatorLock::one_worker);
}

SlowWork::~SlowWork() {
  if (role_ == Role::guest) lock_.enter_beside_workers(AllocatorLock::one_worker);
  if (role_ != Role::owner) return;
  // The owner goes on only after its guests' slow work, so that it never meets a free that is half done.
  for (Backoff backoff; !lock_.try_enter(AllocatorLock::one_worker, AllocatorLock::spun);) backoff.pause();
  lock_.sleeper_.store({}, std::memory_order_relaxed);
  lock_.word_.notify_all();
}

}  // namespace berth::detail
