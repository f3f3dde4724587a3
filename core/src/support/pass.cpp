#include "core/src/support/pass.hpp"

#include <linux/membarrier.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <thread>

#include "core/internal/spin_lock.hpp"

namespace berth::detail {
namespace {

/// A busy thread gives its pass up within a microsecond or so, where a fence on it takes ten.
constexpr unsigned looks_before_a_fence = 100;
/// Far longer than a processor holds a store back.
constexpr std::chrono::milliseconds time_in_place_of_a_fence{10};

enum class Support : std::uint8_t { unknown, present, absent };
constinit std::atomic<Support> support{Support::unknown};

bool membarrier(int command) noexcept { return syscall(SYS_membarrier, command, 0, 0) == 0; }

void fence_all_threads() noexcept {
  if (membarrier(MEMBARRIER_CMD_PRIVATE_EXPEDITED)) return;
  // A sandbox has closed since. No pass is renewed from here on.
  support = Support::absent;
  std::this_thread::sleep_for(time_in_place_of_a_fence);
}

}  // namespace

bool Pass::is_supported() noexcept {
  if (support.load(std::memory_order_acquire) == Support::unknown)
    support = membarrier(MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED) ? Support::present : Support::absent;
  return support.load(std::memory_order_relaxed) == Support::present;
}

void Pass::recall(std::span<Pass* const> passes) noexcept {
  for (Pass* const pass : passes) {
    State valid = State::valid;
    if (pass->thread() == this_thread_key()) pass->give_up();
    pass->state_.compare_exchange_strong(valid, State::recalled, std::memory_order_acq_rel);
  }
  const auto are_all_back = [&] { return std::ranges::all_of(passes, &Pass::is_given_up); };
  for (unsigned looks = 0; looks < looks_before_a_fence && !is_scheduled() && !are_all_back(); ++looks)
    relax();
  if (are_all_back()) return;
  fence_all_threads();
  for (Pass* const pass : passes) {
    for (Backoff backoff; !pass->is_given_up() && pass->is_in_use();) backoff.pause();
    pass->state_.store(State::given_up, std::memory_order_relaxed);
  }
}

}  // namespace berth::detail
