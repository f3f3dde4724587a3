#pragma once

#include <algorithm>
#include <cstdint>
#include <thread>
#include <utility>
#include <vector>

namespace berth::detail {

/// The operators that are running. Their ids rise, and so also tell the time. The caller owns the lock.
class Operations {
 public:
  /// Those that have used a slice. Any between the first and the last is taken to have used it too.
  struct Users {
    std::uint64_t first = 0;
    std::uint64_t last = 0;
  };

  [[nodiscard]] std::uint64_t begin() { return running_.emplace_back(Running{++now_}).id; }
  void end(std::uint64_t id) noexcept {
    std::erase_if(running_, [&](const Running& one) { return one.id == id; });
  }
  void end_all() noexcept { running_.clear(); }
  [[nodiscard]] std::uint64_t now() const noexcept { return now_; }

  /// The slices of one that is not holding may leave while it runs.
  void set_holding(std::uint64_t id, bool holds) noexcept {
    for (Running& one : running_) one.holds = one.id == id ? holds : one.holds;
  }
  /// Returns whether any was holding.
  bool end_other_threads_holds() noexcept {
    bool has_ended_any = false;
    for (Running& one : running_)
      has_ended_any |= one.thread != std::this_thread::get_id() && std::exchange(one.holds, false);
    return has_ended_any;
  }

  [[nodiscard]] bool is_any_running(const Users& users) const noexcept {
    return std::ranges::any_of(running_, [&](const Running& one) { return one.is_among(users); });
  }
  [[nodiscard]] bool is_any_holding(const Users& users) const noexcept {
    return std::ranges::any_of(running_,
                               [&](const Running& one) { return one.holds && one.is_among(users); });
  }

 private:
  struct Running {
    [[nodiscard]] bool is_among(const Users& users) const noexcept {
      return users.first <= id && id <= users.last;
    }

    std::uint64_t id;
    std::thread::id thread = std::this_thread::get_id();
    bool holds = true;
  };

  std::vector<Running> running_;
  std::uint64_t now_ = 0;
};

}  // namespace berth::detail
