#pragma once

#include <boost/intrusive/list_hook.hpp>

#include <chrono>
#include <functional>
#include <utility>

namespace berth::detail {

class Timer;

/// Calls a function later, on the one timer thread of the process.
///
/// That thread exists only while some alarm is set, and blocks every signal. A forked child starts with no
/// alarm set. Thread-safe, but no member may be called under a spin lock.
class Alarm : public boost::intrusive::list_base_hook<> {
 public:
  /// `ring` must not throw, and may set the alarm again. Throws `std::bad_alloc`.
  explicit Alarm(std::function<void()> ring);
  Alarm(const Alarm&) = delete;
  Alarm& operator=(const Alarm&) = delete;
  /// Waits for `ring` if it is running.
  ~Alarm();

  /// Returns false if there is no thread to be had.
  [[nodiscard]] bool set(std::chrono::milliseconds delay) noexcept;

  /// Ends the thread until `resume_all`, for a caller that wants none while it forks. Calls nest.
  static void pause_all();
  static void resume_all();

 private:
  friend class Timer;

  Timer& timer_;
  std::function<void()> ring_;
  std::chrono::steady_clock::time_point due_;
};

}  // namespace berth::detail
