#pragma once

#include <algorithm>
#include <ctime>
#include <numeric>
#include <vector>

namespace berth::bench {

/// In microseconds.
struct Pauses {
  double worst = 0;
  double nearly_worst = 0;  ///< The 99.9th percentile.
  double mean = 0;
};

/// Times single calls. Reading a thread's clock adds some tenths of a microsecond to each.
class PauseTimer {
 public:
  explicit PauseTimer(clockid_t clock = CLOCK_THREAD_CPUTIME_ID) : clock_(clock) {}

  template <class Call>
  void time(Call call) {
    const double start = now();
    call();
    const double end = now();
    times_.push_back(static_cast<float>(end - start));
  }

  [[nodiscard]] Pauses pauses() {
    if (times_.empty()) return {};
    std::ranges::sort(times_);
    return {times_.back(), times_[times_.size() * 999 / 1000],
            std::accumulate(times_.begin(), times_.end(), 0.0) / static_cast<double>(times_.size())};
  }

 private:
  [[nodiscard]] double now() const noexcept {
    timespec time{};
    clock_gettime(clock_, &time);
    return static_cast<double>(time.tv_sec) * 1e6 + static_cast<double>(time.tv_nsec) / 1e3;
  }

  clockid_t clock_;
  std::vector<float> times_;
};

}  // namespace berth::bench
