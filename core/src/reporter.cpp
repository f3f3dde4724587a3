#include "core/src/reporter.hpp"

#include <cstdio>

#include "core/src/reentry_guard.hpp"

namespace berth::detail {
namespace {

void print(ErrorCode code, const char* message) noexcept {
  const std::string_view name = to_string(code);
  static_cast<void>(
      std::fprintf(stderr, "berth: %.*s: %s\n", static_cast<int>(name.size()), name.data(), message));
}

}  // namespace

void Reporter::throw_misuse(ErrorCode code, const std::string& message) {
  misuses_.fetch_add(1, std::memory_order_relaxed);
  throw Error(code, message);
}

void Reporter::set_handler(ErrorHandler handler) {
  auto replacement = handler ? std::make_shared<ErrorHandler>(std::move(handler)) : nullptr;
  const std::lock_guard guard(lock_);
  handler_.swap(replacement);
}

void Reporter::report_current_exception() noexcept {
  try {
    try {
      throw;
    } catch (const Error& error) {
      report(error);
    } catch (const std::bad_alloc& error) {
      report(Error(ErrorCode::out_of_memory, error.what()));
    } catch (const std::exception& error) {
      report(Error(ErrorCode::backend_failure, error.what()));
    } catch (...) {
      report(Error(ErrorCode::backend_failure, "an exception that is not a std::exception"));
    }
  } catch (const std::bad_alloc&) {
    print(ErrorCode::out_of_memory, "the host has no memory left to describe an error");
  }
}

void Reporter::report(const Error& error) noexcept {
  std::shared_ptr<ErrorHandler> handler;
  {
    const std::lock_guard guard(lock_);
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
