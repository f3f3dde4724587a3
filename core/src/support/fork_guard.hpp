#pragma once

#include <boost/intrusive/list_hook.hpp>

namespace berth::detail {

class ForkListener {
 public:
  /// Waits for slow work to end, and lets no more begin. Frees go on: another listener's work may wait for
  /// one.
  virtual void wind_down() noexcept = 0;
  /// Once all have wound down. It keeps the listener at rest until `after_fork`.
  virtual void before_fork() noexcept = 0;
  virtual void after_fork(bool is_child) noexcept = 0;

 protected:
  ~ForkListener() = default;
};

/// While it lives, the listener hears of each `fork`.
class ForkGuard : public boost::intrusive::list_base_hook<> {
 public:
  /// Throws `std::bad_alloc`.
  explicit ForkGuard(ForkListener& listener);
  ForkGuard(const ForkGuard&) = delete;
  ForkGuard& operator=(const ForkGuard&) = delete;
  ~ForkGuard();

  [[nodiscard]] ForkListener& listener() const noexcept { return listener_; }

 private:
  ForkListener& listener_;
};

}  // namespace berth::detail
