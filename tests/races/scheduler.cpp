#include "tests/races/scheduler.hpp"

#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cassert>
#include <cstdlib>
#include <iostream>

// This file is built without ThreadSanitizer, and passes turns by bare futexes. So that tool sees only the
// library's own ordering, and checks it in each schedule.

namespace berth::testing {
namespace {

constinit thread_local Scheduler* own_scheduler = nullptr;
constinit thread_local std::size_t own_number = 0;

void wake(std::uint32_t& may_run) {
  __atomic_store_n(&may_run, 1, __ATOMIC_RELEASE);
  syscall(SYS_futex, &may_run, FUTEX_WAKE_PRIVATE, 1);
}

void sleep_on(std::uint32_t& may_run) {
  while (__atomic_exchange_n(&may_run, 0, __ATOMIC_ACQUIRE) == 0)
    syscall(SYS_futex, &may_run, FUTEX_WAIT_PRIVATE, 0, nullptr);
}

}  // namespace

Scheduler::~Scheduler() {
  if (workers_.empty()) return;
  bodies_ = {};
  pthread_barrier_wait(&start_);
  for (std::thread& worker : workers_) worker.join();
  pthread_barrier_destroy(&start_);
  pthread_barrier_destroy(&end_);
}

void Scheduler::start_workers() {
  thread_count_ = bodies_.size();
  for (pthread_barrier_t* const barrier : {&start_, &end_})
    pthread_barrier_init(barrier, nullptr, static_cast<unsigned>(thread_count_) + 1);
  for (std::size_t number = 0; number < thread_count_; ++number) {
    workers_.emplace_back([this, number] {
      for (pthread_barrier_wait(&start_); !bodies_.empty(); pthread_barrier_wait(&start_)) {
        live(number, bodies_[number]);
        pthread_barrier_wait(&end_);
      }
    });
  }
}

void Scheduler::run(std::span<const std::function<void()>> bodies) {
  bodies_ = bodies;
  if (workers_.empty()) start_workers();
  assert(bodies.size() == thread_count_);
  threads_ = {};
  preemptions_ = choices_made_ = turn_count_ = 0;
  wake(threads_[choose(nobody)].may_run);
  pthread_barrier_wait(&start_);
  pthread_barrier_wait(&end_);
}

bool Scheduler::advance() noexcept {
  for (choices_to_repeat_ = choices_made_; choices_to_repeat_ != 0; --choices_to_repeat_) {
    Choice& last = choices_[choices_to_repeat_ - 1];
    if (++last.taken < last.options) return true;
  }
  return false;
}

std::string Scheduler::describe() const { return {turns_.data(), turn_count_}; }

void Scheduler::offer(detail::Turn turn) { own_scheduler->take_turn(own_number, turn); }

void Scheduler::live(std::size_t self, const std::function<void()>& body) {
  own_scheduler = this;
  own_number = self;
  sleep_on(threads_[self].may_run);
  detail::scheduler_of_thread = offer;
  body();
  detail::scheduler_of_thread = nullptr;
  threads_[self].is_over = true;
  if (const std::size_t next = choose(self); next != nobody) wake(threads_[next].may_run);
}

void Scheduler::take_turn(std::size_t self, detail::Turn turn) {
  Thread& thread = threads_[self];
  thread.is_waiting = turn == detail::Turn::wait;
  // A waiter looks again only once another thread has written. If one has, this is no new point to stop at.
  if (!thread.is_waiting || thread.unseen_writes == 0) {
    if (const std::size_t next = choose(self); next != self) {
      wake(threads_[next].may_run);
      sleep_on(thread.may_run);
    }
  }
  if (thread.is_waiting) thread.unseen_writes = 0;
  thread.is_waiting = false;
  if (turn == detail::Turn::write) note_write(self);
}

void Scheduler::note_write(std::size_t self) noexcept {
  for (std::size_t other = 0; other < thread_count_; ++other)
    threads_[other].unseen_writes += other != self ? 1 : 0;
}

bool Scheduler::can_run(std::size_t thread) const noexcept {
  if (thread == nobody || threads_[thread].is_over) return false;
  return !threads_[thread].is_waiting || threads_[thread].unseen_writes != 0;
}

std::size_t Scheduler::choose(std::size_t self) {
  std::array<std::size_t, most_threads> options{};
  std::size_t count = 0;
  bool is_any_left = false;
  const bool may_go_on = can_run(self);
  if (may_go_on) options[count++] = self;
  for (std::size_t other = 0; other < thread_count_; ++other) {
    is_any_left |= !threads_[other].is_over;
    if (other != self && can_run(other) && (!may_go_on || preemptions_ < most_preemptions_))
      options[count++] = other;
  }
  if (!is_any_left) return nobody;
  if (count == 0) give_up("a deadlock");
  if (turn_count_ == most_turns) give_up("no end");
  const std::size_t next = options[count == 1 ? 0 : decide(count)];
  preemptions_ += may_go_on && next != self ? 1 : 0;
  turns_[turn_count_++] = static_cast<char>('0' + next);
  return next;
}

std::size_t Scheduler::decide(std::size_t options) {
  Choice& choice = choices_[choices_made_++];
  if (choices_made_ > choices_to_repeat_) choice = {0, static_cast<std::uint8_t>(options)};
  if (choice.options != options) give_up("threads that do not repeat themselves");
  return choice.taken;
}

void Scheduler::give_up(const char* why) const {
  std::cerr << "the scheduler found " << why << " after the turns " << describe() << '\n';
  std::abort();
}

}  // namespace berth::testing
