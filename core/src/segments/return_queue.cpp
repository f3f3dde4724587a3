#include "core/src/segments/return_queue.hpp"

#include "core/internal/whole_device.hpp"

namespace berth::detail {

void ReturnQueue::add(Item item) noexcept {
  assert(lock_.is_owned());
  lock_.add_chore();
  try {
    const bool is_parked = is_paused_ && item.range == nullptr && item.driver_pool == nullptr;
    (is_parked ? parked_ : queue_).push_back(std::move(item));
  } catch (const std::bad_alloc&) {
    const SlowWork slow(lock_);
    wait_until_sent();
    give_back(std::move(item), failure_);  // NOLINT(bugprone-use-after-move): push_back has left it whole.
  }
}

void ReturnQueue::send() {
  assert(lock_.is_owned());
  std::exception_ptr failure = std::exchange(failure_, nullptr);
  while (!lock_.is_guest() && !queue_.empty() && !is_sending_.load(std::memory_order_acquire)) {
    queue_.swap(batch_);
    is_sending_.store(true, std::memory_order_relaxed);
    lock_.unlock_at_once();
    for (Item& item : batch_) give_back(std::move(item), failure);
    batch_.clear();
    is_sending_.store(false, std::memory_order_release);
    lock_.lock_or_visit();
  }
  if (lock_.is_guest()) lock_.add_chore();  // Others may have left theirs to this thread.
  if (failure) std::rethrow_exception(failure);
}

void ReturnQueue::wait_until_sent() noexcept {
  assert(lock_.is_owned());
  if (queue_.empty() && !is_sending_.load(std::memory_order_acquire)) return;
  const SlowWork slow(lock_);
  for (Backoff backoff; is_sending_.load(std::memory_order_acquire);) backoff.pause();
  for (Item& item : queue_) give_back(std::move(item), failure_);
  queue_.clear();
  if (failure_) lock_.add_chore();
}

void ReturnQueue::pause() noexcept {
  wait_until_sent();
  is_paused_ = true;
}

void ReturnQueue::resume() noexcept {
  is_paused_ = false;
  for (Item& item : std::exchange(parked_, {})) {
    if (!item.last_user.is_default()) item.last_user = whole_device();  // That stream may be gone by now.
    add(std::move(item));
  }
}

// NOLINTNEXTLINE(performance-unnecessary-value-param): a range must end here, off the spin lock.
void ReturnQueue::give_back(Item item, std::exception_ptr& first_failure) noexcept {
  if (item.bytes == 0) return;
  try {
    const auto meter = device_.meter();
    device_.call([&](Backend& backend) {
      if (item.range != nullptr) return item.range->unmap(item.start.offset, item.bytes, item.last_user);
      if (item.driver_pool != nullptr)
        return item.driver_pool->deallocate(item.start.segment, item.last_user);
      backend.deallocate(item.start.segment, item.bytes, item.last_user);
    });
  } catch (...) {
    if (!first_failure) first_failure = std::current_exception();
  }
}

}  // namespace berth::detail
