#include "core/internal/alarm.hpp"

#include <boost/intrusive/list.hpp>
#include <pthread.h>

#include <algorithm>
#include <condition_variable>
#include <memory>
#include <mutex>
#include <optional>

#include <berth/size.hpp>

#include "core/internal/process_lock.hpp"
#include "core/internal/signals.hpp"
#include "core/src/support/fork_guard.hpp"

namespace berth::detail {

class Timer final : private ForkListener {
 public:
  using Clock = std::chrono::steady_clock;

  static Timer& instance() {
    const ForkDelay delay;
    // Never destroyed: its thread may be running at exit.
    static auto* const timer = new Timer;
    return *timer;
  }

  bool set(Alarm& alarm, Clock::time_point due) noexcept {
    const std::lock_guard guard(mutex_);
    if (pauses_ == 0 && !start()) return false;
    alarm.due_ = due;
    if (!alarm.is_linked()) alarms_.push_back(alarm);
    changed_.notify_all();
    return true;
  }

  void cancel(Alarm& alarm) noexcept {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return ringing_ != &alarm; });
    if (alarm.is_linked()) alarms_.erase(alarms_.iterator_to(alarm));
    // The library may be unloaded once its last allocator has ended.
    if (ringing_ == nullptr) stop(lock);
  }

  void pause() noexcept {
    std::unique_lock lock(mutex_);
    ++pauses_;
    stop(lock);
  }

  void resume() noexcept {
    const std::lock_guard guard(mutex_);
    if (pauses_ != 0) --pauses_;
    if (has_work()) static_cast<void>(start());
  }

 private:
  /// The default of 8 MiB would count against the limits on addresses and on data.
  static constexpr std::size_t stack_bytes = 1_MiB;

  Timer() = default;

  [[nodiscard]] bool has_work() const noexcept { return pauses_ == 0 && !alarms_.empty(); }

  [[nodiscard]] bool start() noexcept {
    if (is_running_ || Clock::now() < next_attempt_) return is_running_;
    join();
    pthread_attr_t attributes{};
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, stack_bytes);
    const auto body = [](void* timer) -> void* {
      static_cast<Timer*>(timer)->run();
      return nullptr;
    };
    const SignalsBlocked blocked;
    pthread_t thread{};
    is_running_ = pthread_create(&thread, &attributes, body, this) == 0;
    if (is_running_) thread_ = thread;
    if (!is_running_) next_attempt_ = Clock::now() + std::chrono::seconds(1);
    pthread_attr_destroy(&attributes);
    return is_running_;
  }

  /// Waits for the thread's end, unless it has work.
  void stop(std::unique_lock<std::mutex>& lock) noexcept {
    changed_.notify_all();
    changed_.wait(lock, [&] { return !is_running_ || has_work(); });
    if (!is_running_) join();
  }

  void join() noexcept {
    if (thread_) pthread_join(*std::exchange(thread_, std::nullopt), nullptr);
  }

  void run() noexcept {
    pthread_setname_np(pthread_self(), "berth-timer");
    std::unique_lock lock(mutex_);
    while (has_work()) {
      const auto next = std::ranges::min_element(alarms_, {}, &Alarm::due_);
      if (const Clock::time_point due = next->due_; Clock::now() < due) {
        changed_.wait_until(lock, due);
        continue;
      }
      const Alarm& alarm = *(ringing_ = &*next);
      alarms_.erase(next);
      lock.unlock();
      alarm.ring_();
      lock.lock();
      ringing_ = nullptr;
      changed_.notify_all();
    }
    is_running_ = false;
    changed_.notify_all();
  }

  void wind_down() noexcept override {}
  void before_fork() noexcept override { mutex_.lock(); }
  void after_fork(bool is_child) noexcept override {
    if (is_child) {
      alarms_.clear();
      ringing_ = nullptr;
      thread_.reset();
      is_running_ = false;
      pauses_ = 0;
      std::construct_at(&changed_);  // Its waiters are not in this process.
    }
    mutex_.unlock();
  }

  std::mutex mutex_;
  std::condition_variable changed_;
  boost::intrusive::list<Alarm> alarms_;
  const Alarm* ringing_ = nullptr;
  std::optional<pthread_t> thread_;  ///< Until it is joined.
  bool is_running_ = false;
  Clock::time_point next_attempt_;  ///< At a limit on threads, each free would otherwise try for one.
  std::size_t pauses_ = 0;
  ForkGuard fork_guard_{*this};
};

Alarm::Alarm(std::function<void()> ring) : timer_(Timer::instance()), ring_(std::move(ring)) {}

Alarm::~Alarm() { timer_.cancel(*this); }

bool Alarm::set(std::chrono::milliseconds delay) noexcept {
  return timer_.set(*this, Timer::Clock::now() + delay);
}

void Alarm::pause_all() { Timer::instance().pause(); }

void Alarm::resume_all() { Timer::instance().resume(); }

}  // namespace berth::detail
