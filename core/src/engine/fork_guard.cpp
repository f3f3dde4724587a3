#include "core/src/engine/fork_guard.hpp"

#include <boost/intrusive/list.hpp>
#include <pthread.h>

#include "core/internal/process_lock.hpp"

namespace berth::detail {
namespace {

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

}  // namespace

void ForkGuard::install_handlers() {
  // It throws from inside the initialiser, so that a later allocator tries again.
  [[maybe_unused]] static const bool installed = [] {
    guards();
    if (pthread_atfork(before_fork, in_parent, in_child) != 0) throw std::bad_alloc();
    return true;
  }();
}

ForkGuard::ForkGuard(Store& store) : store_(store) {
  install_handlers();
  Guards& all = guards();
  const std::lock_guard guard(all.lock);
  all.list.push_front(*this);
}

ForkGuard::~ForkGuard() {
  Guards& all = guards();
  const std::lock_guard guard(all.lock);
  all.list.erase(all.list.iterator_to(*this));
}

void ForkGuard::before_fork() noexcept {
  lock_process_for_fork();
  guards().lock.lock();
  for (ForkGuard& guard : guards().list) {
    guard.store_.rebalancing.lock();
    guard.store_.lock.lock();
  }
}

void ForkGuard::in_parent() noexcept {
  for (ForkGuard& guard : guards().list) {
    if (guard.store_.residences != nullptr) guard.store_.residences->after_fork(false);
    guard.store_.lock.unlock();
    guard.store_.rebalancing.unlock();
  }
  guards().lock.unlock();
  unlock_process_after_fork();
}

void ForkGuard::in_child() noexcept {
  for (ForkGuard& guard : guards().list) {
    Store& store = guard.store_;
    if (!store.device.traits().survives_fork) store.device.mark_forked();
    if (store.recorder != nullptr) store.recorder->after_fork_in_child();
    if (store.residences != nullptr) store.residences->after_fork(true);
    store.transits.forget_all();
    store.gathering.unlock_and_forget_queue();
    store.lock.unlock();
    store.rebalancing.unlock_and_forget_queue();
  }
  guards().lock.unlock();
  unlock_process_after_fork();
}

}  // namespace berth::detail
