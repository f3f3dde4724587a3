#include "core/src/support/fork_guard.hpp"

#include <boost/intrusive/list.hpp>
#include <pthread.h>

#include "core/internal/process_lock.hpp"

namespace berth::detail {
namespace {

constinit SpinLock the_process_lock;
constinit std::size_t fork_delays = 0;
constinit thread_local std::size_t own_fork_delays = 0;

struct Guards {
  SpinLock lock;
  /// Newest first. An allocator that draws on another was made after it, so this is the order of locking.
  boost::intrusive::list<ForkGuard> list;
};

Guards& guards() {
  // Never destroyed: allocators in static storage may end after anything else.
  static auto* const instance = new Guards;
  return *instance;
}

void prepare_fork() noexcept {
  the_process_lock.lock();
  for (Backoff backoff; fork_delays != own_fork_delays; the_process_lock.lock()) {
    the_process_lock.unlock();
    backoff.pause();
  }
  guards().lock.lock();
  for (const ForkGuard& guard : guards().list) guard.listener().wind_down();
  for (const ForkGuard& guard : guards().list) guard.listener().before_fork();
}

template <bool IsChild>
void finish_fork() noexcept {
  for (const ForkGuard& guard : guards().list) guard.listener().after_fork(IsChild);
  guards().lock.unlock();
  the_process_lock.unlock();
}

void install_fork_handlers() {
  // It throws from inside the initialiser, so that a later allocator tries again.
  [[maybe_unused]] static const bool installed = [] {
    guards();
    if (pthread_atfork(prepare_fork, finish_fork<false>, finish_fork<true>) != 0) throw std::bad_alloc();
    return true;
  }();
}

}  // namespace

ForkGuard::ForkGuard(ForkListener& listener) : listener_(listener) {
  install_fork_handlers();
  const std::lock_guard guard(guards().lock);
  guards().list.push_front(*this);
}

ForkGuard::~ForkGuard() {
  const std::lock_guard guard(guards().lock);
  guards().list.erase(guards().list.iterator_to(*this));
}

SpinLock& process_lock() {
  install_fork_handlers();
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

}  // namespace berth::detail
