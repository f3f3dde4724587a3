#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <string>

#include <berth/error.hpp>

#include "core/src/spin_lock.hpp"

namespace berth::detail {

/// Counts misuse, and tells the error handler what calls that cannot throw have met.
class Reporter {
 public:
  explicit Reporter(SpinLock& lock) noexcept : lock_(lock) {}

  /// Counts a misuse and throws it. The lock may be held.
  [[noreturn]] void throw_misuse(ErrorCode code, const std::string& message);
  [[nodiscard]] std::uint64_t misuses() const noexcept { return misuses_.load(std::memory_order_relaxed); }

  // The lock must not be held for these.
  void set_handler(ErrorHandler handler);
  /// Reports the exception that is being handled.
  void report_current_exception() noexcept;

 private:
  void report(const Error& error) noexcept;

  SpinLock& lock_;
  std::shared_ptr<ErrorHandler> handler_;
  std::atomic<std::uint64_t> misuses_{0};
};

}  // namespace berth::detail
