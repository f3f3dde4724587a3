#pragma once

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <future>
#include <span>
#include <thread>
#include <vector>

#include "bench/replay/setup.hpp"
#include "core/internal/at_exit.hpp"

namespace berth::bench {

/// Calls `work(index, is_callers_thread)` for each index below `count`, in order but side by side. Once a
/// call returns false or throws, no more begin. It uses further threads only if all `setups` gain from them.
template <class Work>
void on_all_cores(std::span<const Setup> setups, std::size_t count, Work work) {
  std::atomic<std::size_t> taken{0};
  const auto take_turns = [&](bool is_callers_thread) {
    const detail::AtExit end([&] { taken = count; });
    for (std::size_t index = taken++; index < count && work(index, is_callers_thread);) index = taken++;
  };
  std::vector<std::future<void>> helpers;
  const std::size_t threads =
      std::ranges::all_of(setups, &Setup::gains_from_threads) ? std::thread::hardware_concurrency() : 1;
  for (std::size_t helper = 1; helper < std::min(threads, count); ++helper)
    helpers.push_back(std::async(std::launch::async, take_turns, false));
  take_turns(true);
  for (std::future<void>& helper : helpers) helper.get();
}

}  // namespace berth::bench
