#include "core/internal/process_lock.hpp"

#include "core/src/engine/fork_guard.hpp"

namespace berth::detail {
namespace {

constinit SpinLock the_process_lock;
constinit std::size_t fork_delays = 0;
constinit thread_local std::size_t own_fork_delays = 0;

}  // namespace

SpinLock& process_lock() {
  ForkGuard::install_handlers();
  return the_process_lock;
}

ForkDelay::ForkDelay() {
  const std::lock_guard guard(process_lock());
  ++fork_delays;
  ++own_fork_delays;
}

ForkDelay::~ForkDelay() {
  const std::lock_guard guard(the_process_lock);
  --fork_delays;
  --own_fork_delays;
}

void lock_process_for_fork() noexcept {
  the_process_lock.lock();
  for (Backoff backoff; fork_delays != own_fork_delays;) {
    const Unlocked unlocked(the_process_lock);
    backoff.pause();
  }
}

void unlock_process_after_fork() noexcept { the_process_lock.unlock(); }

}  // namespace berth::detail
