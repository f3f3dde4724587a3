#include "core/src/support/allocator_lock.hpp"

namespace berth::detail {

void AllocatorLock::lock_after_failing() noexcept {
  for (Backoff backoff;;) {
    backoff.pause();
    if (is_free() && workers() == 0 && try_lock()) return;
    if (const std::uint32_t count = workers(); count != 0 && backoff.is_napping()) workers_.wait(count);
  }
}

void AllocatorLock::visit_after_failing() noexcept {
  if (workers() == 0) Backoff().pause();
  enter();
}

void AllocatorLock::enter() noexcept {
  for (Backoff backoff; !is_free() || !try_enter();) backoff.pause();
}

[[gnu::noinline]] void AllocatorLock::unlock_slowly() noexcept {
  catch_up();
  leave();
}

void AllocatorLock::become_owner() noexcept {
  if (!is_guest()) return;
  leave();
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
  lock.workers_.store(lock.workers() + 1, std::memory_order_relaxed);
  lock.leave();
}

SlowWork::~SlowWork() {
  if (role_ == Role::nested) return;
  lock_.enter();
  // The owner goes on only after its guests' slow work, so that it never meets a free that is half done.
  while (role_ == Role::owner && lock_.workers() != 1) {
    lock_.leave();
    for (Backoff backoff; lock_.workers() != 1;) backoff.pause();
    lock_.enter();
  }
  --lock_.workers_;
  if (role_ == Role::guest) return;
  lock_.sleeper_.store({}, std::memory_order_relaxed);
  lock_.workers_.notify_all();
}

}  // namespace berth::detail
