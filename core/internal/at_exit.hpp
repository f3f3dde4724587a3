#pragma once

#include <utility>

namespace berth::detail {

/// Runs an action as the scope ends, unless it is cancelled first.
template <class Action>
class [[nodiscard]] AtExit {
 public:
  explicit AtExit(Action action) noexcept : action_(std::move(action)) {}
  AtExit(const AtExit&) = delete;
  AtExit& operator=(const AtExit&) = delete;
  ~AtExit() {
    if (is_armed_) action_();
  }

  void cancel() noexcept { is_armed_ = false; }

 private:
  Action action_;
  bool is_armed_ = true;
};

}  // namespace berth::detail
