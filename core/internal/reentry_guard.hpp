#pragma once

#include <utility>

namespace berth::detail {

/// Tells whether this thread is already inside a callback that `owner` made.
class ReentryGuard {
 public:
  explicit ReentryGuard(const void* owner) noexcept
      : owner_(owner), outer_(std::exchange(innermost(), this)) {}
  ReentryGuard(const ReentryGuard&) = delete;
  ReentryGuard& operator=(const ReentryGuard&) = delete;
  ~ReentryGuard() { innermost() = outer_; }

  [[nodiscard]] bool is_nested() const noexcept {
    for (const ReentryGuard* guard = outer_; guard != nullptr; guard = guard->outer_) {
      if (guard->owner_ == owner_) return true;
    }
    return false;
  }

 private:
  static const ReentryGuard*& innermost() noexcept {
    static thread_local const ReentryGuard* guard = nullptr;
    return guard;
  }

  const void* owner_;
  const ReentryGuard* outer_;
};

}  // namespace berth::detail
