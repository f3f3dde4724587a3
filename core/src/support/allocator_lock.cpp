#include "core/src/support/allocator_lock.hpp"

#include <algorithm>
#include <chrono>

namespace berth::detail {
namespace {

/// The first thread is the favourite at once. After a recall, which can take as long as 2,000 exchanges, a
/// thread must make this many calls in a row.
constexpr std::uint64_t calls_to_regain_favour = 1U << 16U;
/// As long as a recall takes.
constexpr unsigned eager_looks = 200;
constexpr std::uint64_t never = UINT64_MAX;

}  // namespace

/// A busy thread takes the lock again within nanoseconds, so luck alone could starve a waiter. One that has
/// napped often promises the lock to itself.
class AllocatorLock::Waiter {
 public:
  explicit Waiter(AllocatorLock& lock) noexcept : lock_(lock) {}
  Waiter(const Waiter&) = delete;
  Waiter& operator=(const Waiter&) = delete;
  ~Waiter() {
    if (naps_ == patient_naps) lock_.promised_to_.store(0, std::memory_order_relaxed);
  }

  void pause() noexcept {
    is_napping() && naps_ < patient_naps ? nap() : backoff_.pause();
    if (naps_ == patient_naps) lock_.promised_to_.store(this_thread_key(), std::memory_order_relaxed);
  }
  [[nodiscard]] bool is_napping() const noexcept { return backoff_.is_napping(); }

 private:
  static constexpr std::chrono::microseconds lone_nap{50};
  static constexpr unsigned patient_naps = 12;

  /// Many waiters nap for longer, or their waking would take up the cores.
  void nap() noexcept {
    std::this_thread::sleep_for(++lock_.nappers_ * lone_nap);
    --lock_.nappers_;
    if (++naps_ == patient_naps) backoff_ = {};  // A promised lock would stand idle during a nap.
  }

  AllocatorLock& lock_;
  Backoff backoff_;
  unsigned naps_ = 0;
};

AllocatorLock::AllocatorLock(std::function<void()> do_chores, std::function<void()> recall_heaps) noexcept
    : calls_for_favour_(Pass::is_supported() ? 1 : never),
      do_chores_(std::move(do_chores)),
      recall_heaps_(std::move(recall_heaps)) {
  favourite_ = passes_.data();
}

void AllocatorLock::recall_favour() noexcept {
  Pass* const pass = favourite_.load(std::memory_order_relaxed);
  Pass::recall({&pass, 1});
  favourite_.store(passes_.data(), std::memory_order_relaxed);
  calls_for_favour_ = Pass::is_supported() ? calls_to_regain_favour : never;
}

void AllocatorLock::recall_heaps_or_grant_favour() noexcept {
  if (std::exchange(has_heaps_at_work_, false)) return recall_heaps_();
  if (workers() != 0) return;
  auto* const pass = std::find_if(passes_.begin() + 1, passes_.end(), [](const Pass& any) {
    return any.thread() == this_thread_key() || any.thread() == 0;
  });
  if (pass == passes_.end()) {
    calls_in_a_row_ = 0;
    return;
  }
  pass->give_to_this_thread();
  pass->renew();
  favourite_.store(pass, std::memory_order_relaxed);
  held_by_ = pass->try_enter() ? pass : nullptr;
  assert(held_by_ != nullptr);
  is_held_.store(false, std::memory_order_release);
}

void AllocatorLock::leave_for_slow_work() noexcept {
  Pass* const pass = held_by_;
  if (pass == nullptr) return leave();
  assert(spinner_.exchange({}, std::memory_order_relaxed) == std::this_thread::get_id());
  pass->give_up();
  pass->leave();
}

bool AllocatorLock::try_lock_beside_heaps(bool is_eager) noexcept {
  for (unsigned looks = 0; is_eager && looks < eager_looks && !is_scheduled() && !is_free(); ++looks) relax();
  for (Backoff backoff; !is_free() || !try_spin_lock();) backoff.pause();
  if (workers() == 0) return true;
  leave();
  return false;
}

void AllocatorLock::lock_after_failing() noexcept {
  for (Waiter waiter(*this);;) {
    waiter.pause();
    if (is_free() && workers() == 0 && try_lock()) return;
    // Not on `workers_`, which may be back at its old value before a sleeper looks.
    const std::uint32_t ended = ended_works_.load();
    if (workers() != 0 && waiter.is_napping()) ended_works_.wait(ended);
  }
}

void AllocatorLock::visit_after_failing() noexcept {
  if (workers() == 0) Backoff().pause();
  enter();
}

void AllocatorLock::enter() noexcept {
  for (Waiter waiter(*this); !is_free() || !try_enter();) waiter.pause();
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
  lock.leave_for_slow_work();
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
  ++lock_.ended_works_;
  lock_.ended_works_.notify_all();
}

}  // namespace berth::detail
