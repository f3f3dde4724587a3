#pragma once

#include <atomic>
#include <cstdint>
#include <exception>
#include <memory>
#include <string>
#include <vector>

#include <berth/error.hpp>

#include "core/src/support/allocator_lock.hpp"

namespace berth::detail {

/// Counts misuse, and tells the error handler what calls that cannot throw have met.
class ErrorReporter {
 public:
  explicit ErrorReporter(AllocatorLock& lock) noexcept : lock_(lock) {}

  /// Counts a misuse and throws it. The lock may be held.
  [[noreturn]] void throw_misuse(ErrorCode code, const std::string& message);
  [[nodiscard]] std::uint64_t misuses() const noexcept { return misuses_.load(std::memory_order_relaxed); }

  // The lock must not be held for these.
  void set_handler(ErrorHandler handler);
  /// Reports the exception that is being handled. `other` is the code for one that is not Berth's own.
  void report_current_exception(ErrorCode other = ErrorCode::backend_failure) noexcept;
  /// The same, unless it says that the device is lost: that has freed everything, as a driver has at exit.
  void report_failed_free() noexcept;

  // The lock must be held for these. They are for what is found in the middle of a call that goes on.
  void defer_current_exception() noexcept;
  void defer_failed_free() noexcept;
  [[nodiscard]] bool has_deferred() const noexcept { return !deferred_.empty(); }
  /// Drops the lock while the handler runs. The caller may be a guest afterwards.
  void report_deferred() noexcept;

 private:
  void report(const Error& error) noexcept;

  AllocatorLock& lock_;
  std::shared_ptr<ErrorHandler> handler_;
  std::vector<std::exception_ptr> deferred_;
  std::atomic<std::uint64_t> misuses_{0};
};

}  // namespace berth::detail
