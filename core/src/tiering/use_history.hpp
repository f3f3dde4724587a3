#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdint>

namespace berth::detail {

/// Foretells a block's next use from the gaps between its last few.
///
/// The best block to spill is the one that is needed last. In a loop, a block comes back after the gap that
/// it had before, so that is the one just used. With no such gap ahead, as for activations that wait for the
/// backward pass, a block is taken to stay idle as long again as it has been, so the oldest goes.
///
/// Threads may call it at once. They can then lose a use, which only makes the guess worse.
class UseHistory {
 public:
  void start(std::uint64_t time) noexcept {
    last_.store(time, relaxed);
    for (std::atomic<std::uint32_t>& gap : gaps_) gap.store(0, relaxed);
  }

  void note_use(std::uint64_t now) noexcept {
    const auto gap = static_cast<std::uint32_t>(std::min<std::uint64_t>(idle_at(now), UINT32_MAX));
    last_.store(now, relaxed);
    // The latest goes first. It replaces one like it, so that a burst of pins does not push the long gap out.
    std::uint32_t carried = gap;
    for (std::atomic<std::uint32_t>& slot : gaps_) {
      const std::uint32_t old = slot.load(relaxed);
      slot.store(carried, relaxed);
      if (std::max(old, gap) - std::min(old, gap) <= gap / 4) return;
      carried = old;
    }
  }

  [[nodiscard]] std::uint64_t time_to_next_use(std::uint64_t now) const noexcept {
    const std::uint64_t idle = idle_at(now);
    std::uint64_t longest = 0;
    std::uint64_t next = UINT64_MAX;
    for (const std::atomic<std::uint32_t>& slot : gaps_) {
      const std::uint64_t gap = slot.load(relaxed);
      longest = std::max(longest, gap);
      if (gap > idle) next = std::min(next, gap);
    }
    return next != UINT64_MAX ? next - idle : idle - longest;
  }

 private:
  static constexpr std::memory_order relaxed = std::memory_order_relaxed;

  [[nodiscard]] std::uint64_t idle_at(std::uint64_t now) const noexcept {
    return now - std::min(now, last_.load(relaxed));
  }

  std::atomic<std::uint64_t> last_{0};
  std::array<std::atomic<std::uint32_t>, 4> gaps_{};
};

}  // namespace berth::detail
