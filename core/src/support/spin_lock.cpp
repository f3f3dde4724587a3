#include "core/internal/spin_lock.hpp"

#include <chrono>
#include <thread>

namespace berth::detail {
namespace {

constexpr unsigned first_spin = 64;
constexpr std::chrono::microseconds nap{50};

}  // namespace

void relax() noexcept {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("isb" ::: "memory");
#else
  std::atomic_signal_fence(std::memory_order_seq_cst);
#endif
}

void Backoff::pause() noexcept {
  if (offer_turn(Turn::wait)) return;
  if (round_ < spinning_rounds) {
    for (unsigned spin = first_spin << round_; spin != 0; --spin) relax();
  } else if (!is_napping()) {
    std::this_thread::yield();
  } else {
    std::this_thread::sleep_for(nap);
    return;
  }
  ++round_;
}

void FairLock::lock() noexcept {
  const std::uint64_t ticket = next_ticket_.fetch_add(1, std::memory_order_relaxed);
  for (Backoff backoff; serving_.load(std::memory_order_acquire) != ticket;) backoff.pause();
}

bool FairLock::try_lock() noexcept {
  std::uint64_t ticket = serving_.load(std::memory_order_acquire);
  return next_ticket_.compare_exchange_strong(ticket, ticket + 1, std::memory_order_relaxed);
}

}  // namespace berth::detail
