#include "backends/support/driver_library.hpp"

#include <dlfcn.h>
#include <pthread.h>

#include <atomic>

#include <berth/error.hpp>

namespace berth::detail {
namespace {

std::atomic<std::uint64_t> fork_count{0};

std::uint64_t start_counting_forks() {
  [[maybe_unused]] static const bool registered = [] {
    if (pthread_atfork(nullptr, nullptr, [] { ++fork_count; }) != 0) throw std::bad_alloc();
    return true;
  }();
  return fork_count;
}

}  // namespace

DriverLibrary::DriverLibrary(const char* file, std::string advice)
    : file_(file), advice_(std::move(advice)), handle_(dlopen(file, RTLD_NOW | RTLD_LOCAL)) {
  // NOLINTNEXTLINE(concurrency-mt-unsafe): its message is per thread.
  if (handle_ == nullptr) throw Error(ErrorCode::unavailable, std::string(dlerror()) + ". " + advice_);
  forks_ = start_counting_forks();
}

bool DriverLibrary::is_forked() const noexcept {
  return fork_count.load(std::memory_order_relaxed) != forks_;
}

void DriverLibrary::require_not_forked() const {
  if (!is_forked()) return;
  throw Error(
      ErrorCode::forked,
      std::string(file_) + " was in use before this process was forked, so only the parent can use it");
}

void* DriverLibrary::find(const char* symbol) const {
  if (void* const address = dlsym(handle_, symbol)) return address;
  throw Error(ErrorCode::unavailable,
              std::string(file_) + " is too old: it lacks " + symbol + ". " + advice_);
}

}  // namespace berth::detail
