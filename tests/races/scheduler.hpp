#pragma once

#include <pthread.h>
#include <sched.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <thread>
#include <vector>

#include <berth/detail/atomic.hpp>

namespace berth::testing {

/// For a scope. One thread runs at a time, and waking another is far quicker on the same core.
class OnOneCore {
 public:
  OnOneCore() noexcept {
    sched_getaffinity(0, sizeof(cores_), &cores_);
    cpu_set_t one{};
    CPU_SET(static_cast<std::size_t>(sched_getcpu()), &one);
    sched_setaffinity(0, sizeof(one), &one);
  }
  OnOneCore(const OnOneCore&) = delete;
  OnOneCore& operator=(const OnOneCore&) = delete;
  ~OnOneCore() { sched_setaffinity(0, sizeof(cores_), &cores_); }

 private:
  cpu_set_t cores_{};
};

/// Runs real threads one at a time, and can change thread at each use of a `detail::Atomic`. It goes through
/// every schedule that interrupts a thread at most `most_preemptions` times; a thread that ends or waits is
/// not interrupted. Most faults need one or two.
///
/// A deadlock, or a schedule with no end, prints the schedule and aborts.
class Scheduler {
 public:
  static constexpr std::size_t most_threads = 4;

  explicit Scheduler(std::size_t most_preemptions) noexcept : most_preemptions_(most_preemptions) {}
  Scheduler(const Scheduler&) = delete;
  Scheduler& operator=(const Scheduler&) = delete;
  ~Scheduler();

  /// Runs the present schedule. The threads must do the same each time that they get the same turns.
  void run(std::span<const std::function<void()>> bodies);
  /// Goes on to the next, or returns false if that was the last.
  [[nodiscard]] bool advance() noexcept;
  /// The latest run, as a thread's number for each turn.
  [[nodiscard]] std::string describe() const;

  /// Lets other threads in, at a point in a test's own code.
  static void interleave() noexcept { detail::offer_turn(detail::Turn::read); }

 private:
  static constexpr std::size_t most_turns = 4000;
  static constexpr std::size_t nobody = most_threads;

  struct Thread {
    std::uint32_t may_run = 0;  ///< A futex.
    bool is_over = false;
    bool is_waiting = false;
    std::size_t unseen_writes = 0;  ///< By others, since it last waited.
  };

  struct Choice {
    std::uint8_t taken = 0;
    std::uint8_t options = 0;
  };

  static void offer(detail::Turn turn);
  void start_workers();
  void live(std::size_t self, const std::function<void()>& body);
  void take_turn(std::size_t self, detail::Turn turn);
  void note_write(std::size_t self) noexcept;
  [[nodiscard]] bool can_run(std::size_t thread) const noexcept;
  [[nodiscard]] std::size_t choose(std::size_t self);
  [[nodiscard]] std::size_t decide(std::size_t options);
  [[noreturn]] void give_up(const char* why) const;

  /// They serve every schedule: under a sanitizer, starting a thread takes longer than a schedule does.
  std::vector<std::thread> workers_;
  std::span<const std::function<void()>> bodies_;  ///< Empty once the workers are to end.
  // ThreadSanitizer sees these. With only one, it would order a thread that starts late after one that has
  // ended.
  pthread_barrier_t start_{};
  pthread_barrier_t end_{};

  std::size_t most_preemptions_;
  std::size_t preemptions_ = 0;
  std::array<Thread, most_threads> threads_{};
  std::size_t thread_count_ = 0;
  std::array<Choice, most_turns> choices_{};
  std::size_t choices_made_ = 0;
  std::size_t choices_to_repeat_ = 0;
  std::array<char, most_turns> turns_{};
  std::size_t turn_count_ = 0;
};

}  // namespace berth::testing
