#include "core/src/support/side_by_side.hpp"

#include <algorithm>
#include <array>
#include <atomic>
#include <exception>
#include <thread>

#include "core/internal/process_limits.hpp"
#include "core/internal/signals.hpp"

namespace berth::detail {
namespace {

/// About as many as one channel of memory or one file can keep busy.
constexpr std::size_t most_threads = 4;

void run_on_new_threads(std::size_t most, void (*task)(void*), void* context) {
  std::array<std::thread, most_threads - 1> helpers;
  try {
    const SignalsBlocked blocked;
    for (std::size_t index = 1; index < std::min({most_threads, usable_cores(), most}); ++index)
      helpers.at(index - 1) = std::thread(task, context);
  } catch (const std::exception&) {
    // Those that have started will do.
  }
  task(context);
  for (std::thread& helper : helpers) {
    if (helper.joinable()) helper.join();
  }
}

}  // namespace

void run_side_by_side(std::size_t count, const std::function<void(std::size_t)>& work, Team team) {
  std::atomic<std::size_t> next{0};
  std::atomic<bool> has_failed{false};
  std::exception_ptr failure;
  auto take_turns = [&]() noexcept {
    try {
      for (std::size_t number = 0; !has_failed && (number = next++) < count;) work(number);
    } catch (...) {
      if (!has_failed.exchange(true)) failure = std::current_exception();
    }
  };
  const auto task = [](void* context) { (*static_cast<decltype(take_turns)*>(context))(); };
  if (team == nullptr || !team(task, &take_turns)) run_on_new_threads(count, task, &take_turns);
  if (failure) std::rethrow_exception(failure);
}

}  // namespace berth::detail
