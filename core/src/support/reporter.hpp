#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <exception>
#include <memory>
#include <string>
#include <vector>

#include <berth/error.hpp>

#include "core/internal/spin_lock.hpp"

namespace berth::detail {

/// A failure in a form that needs no heap and no destructor.
struct FailureNote {
  int code = 0;  ///< An `ErrorCode`, or 0 for none.
  int driver_code = 0;
  std::array<char, 1024> message{};

  /// What this thread last told an error handler, or a caller of the C API.
  [[nodiscard]] static FailureNote& latest() noexcept;
  void set(ErrorCode error, std::string_view text, int driver = 0) noexcept;
  /// From the exception that is being handled. `other` is the code for one that is not Berth's own.
  void set_from_current_exception(ErrorCode other) noexcept;
};

/// Counts misuse, and tells the error handler what calls that cannot throw have met.
class Reporter {
 public:
  explicit Reporter(SpinLock& lock) noexcept : lock_(lock) {}

  /// Counts a misuse and throws it. The lock may be held.
  [[noreturn]] void throw_misuse(ErrorCode code, const std::string& message);
  [[nodiscard]] std::uint64_t misuses() const noexcept { return misuses_.load(std::memory_order_relaxed); }

  // The lock must not be held for these.
  void set_handler(ErrorHandler handler);
  /// Reports the exception that is being handled. `other` is the code for one that is not Berth's own.
  void report_current_exception(ErrorCode other = ErrorCode::backend_failure) noexcept;

  // The lock must be held for these. They are for what is found in the middle of a call that goes on.
  void defer_current_exception() noexcept;
  /// Drops the lock while the handler runs.
  void report_deferred() noexcept;

 private:
  void report(const Error& error) noexcept;

  SpinLock& lock_;
  std::shared_ptr<ErrorHandler> handler_;
  std::vector<std::exception_ptr> deferred_;
  std::atomic<std::uint64_t> misuses_{0};
};

}  // namespace berth::detail
