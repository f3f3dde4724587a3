#include "core/src/support/error_reporter.hpp"

#include <algorithm>
#include <cstdio>

#include "core/internal/failure_note.hpp"
#include "core/internal/reentry_guard.hpp"
#include "core/internal/signals.hpp"

namespace berth::detail {
namespace {

void print(ErrorCode code, const char* message) noexcept {
  const std::string_view name = to_string(code);
  const QuietWrites quiet;
  static_cast<void>(
      std::fprintf(stderr, "berth: %.*s: %s\n", static_cast<int>(name.size()), name.data(), message));
}

bool is_handling_lost_device() noexcept {
  FailureNote note;
  note.set_from_current_exception(ErrorCode::backend_failure);
  return note.code == static_cast<int>(ErrorCode::device_lost);
}

}  // namespace

FailureNote& FailureNote::latest() noexcept {
  static thread_local FailureNote note;
  return note;
}

void FailureNote::set(ErrorCode error, std::string_view text, int driver) noexcept {
  code = static_cast<int>(error);
  driver_code = driver;
  // The text may be this very message.
  const std::size_t length = std::min(text.size(), message.size() - 1);
  std::char_traits<char>::move(message.data(), text.data(), length);
  message[length] = '\0';
}

void FailureNote::set_from_current_exception(ErrorCode other) noexcept {
  try {
    throw;
  } catch (const Error& error) {
    set(error.code(), error.what(), error.driver_code());
  } catch (const std::bad_alloc& error) {
    set(ErrorCode::out_of_memory, error.what());
  } catch (const std::exception& error) {
    set(other, error.what());
  } catch (...) {
    set(other, "an exception that is not a std::exception");
  }
}

void ErrorReporter::throw_misuse(ErrorCode code, const std::string& message) {
  misuses_.fetch_add(1, std::memory_order_relaxed);
  throw Error(code, message);
}

void ErrorReporter::set_handler(ErrorHandler handler) {
  auto replacement = handler ? std::make_shared<ErrorHandler>(std::move(handler)) : nullptr;
  const std::lock_guard guard(lock_);
  handler_.swap(replacement);
}

void ErrorReporter::report_current_exception(ErrorCode other) noexcept {
  FailureNote note;
  note.set_from_current_exception(other);
  try {
    try {
      throw;
    } catch (const Error& error) {
      report(error);
    } catch (...) {
      report(Error(static_cast<ErrorCode>(note.code), note.message.data()));
    }
  } catch (const std::bad_alloc&) {
    print(static_cast<ErrorCode>(note.code), note.message.data());
  }
  FailureNote::latest() = note;  // Last, since the handler may have made calls that failed.
}

void ErrorReporter::report_failed_free() noexcept {
  if (!is_handling_lost_device()) report_current_exception();
}

void ErrorReporter::defer_failed_free() noexcept {
  if (!is_handling_lost_device()) defer_current_exception();
}

void ErrorReporter::defer_current_exception() noexcept {
  try {
    deferred_.push_back(std::current_exception());
  } catch (const std::bad_alloc&) {
    print(ErrorCode::out_of_memory, "the host has no memory left to describe an error");
  }
}

void ErrorReporter::report_deferred() noexcept {
  if (deferred_.empty()) return;
  const std::vector<std::exception_ptr> failures = std::exchange(deferred_, {});
  const Unlocked unlocked(lock_, Unlocked::Return::as_owner_or_guest);
  for (const std::exception_ptr& failure : failures) {
    try {
      std::rethrow_exception(failure);
    } catch (...) {
      report_current_exception();
    }
  }
}

void ErrorReporter::report(const Error& error) noexcept {
  std::shared_ptr<ErrorHandler> handler;
  {
    const Lock lock = lock_or_visit(lock_);
    handler = handler_;
  }
  // A handler that itself misuses the allocator, or throws, falls back on the default.
  const ReentryGuard guard(this);
  if (handler == nullptr || guard.is_nested()) return print(error.code(), error.what());
  try {
    (*handler)(error);
  } catch (...) {
    print(error.code(), error.what());
  }
}

}  // namespace berth::detail
