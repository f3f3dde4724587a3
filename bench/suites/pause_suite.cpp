#include <malloc.h>

#include <atomic>
#include <chrono>
#include <cmath>
#include <functional>
#include <random>
#include <thread>

#include <berth/berth.hpp>

#include "bench/suites/pause_timer.hpp"
#include "bench/suites/suites.hpp"

// The longest single calls, among more and more blocks. `sim` holds no bytes, so no figure includes copying.

namespace berth::bench {
namespace {

using Memory = std::shared_ptr<AllocatorInterface>;
using Random = std::mt19937_64;

constexpr std::size_t largest_small = 8_KiB;

std::size_t small_size(Random& random) { return 256 * (1 + random() % (largest_small / 256)); }

Memory simulated(const std::string& policy, std::size_t capacity) {
  const bool needs_one = policy == "arena" || policy == "tiered";
  return make_allocator("sim", policy + (needs_one ? ":capacity=" + std::to_string(capacity) : ""));
}

std::vector<Handle> small_handles(AllocatorInterface& memory, std::size_t blocks) {
  Random random(1);
  std::vector<Handle> handles(blocks);
  for (Handle& handle : handles) handle = memory.make_handle(small_size(random));
  return handles;
}

/// Returns the bytes freed.
std::size_t free_one_in(std::size_t share, std::vector<Handle>& handles) {
  Random random(2);
  std::size_t bytes = 0;
  for (Handle& handle : handles) bytes += random() % share == 0 ? std::exchange(handle, {}).size() : 0;
  return bytes;
}

/// Makes the blocks, replaces as many at random, and frees them.
Pauses growing(const std::string& policy, std::size_t blocks) {
  const Memory memory = simulated(policy, blocks * largest_small);
  Random random(1);
  PauseTimer timer;
  std::vector<void*> live(blocks);
  const auto allocate = [&](void*& block) {
    timer.time([&] { block = memory->allocate(small_size(random)); });
  };
  const auto free = [&](void* block) { timer.time([&] { memory->deallocate(block); }); };
  std::ranges::for_each(live, allocate);
  for (std::size_t turn = 0; turn < blocks; ++turn) {
    void*& block = live[random() % blocks];
    free(block);
    allocate(block);
  }
  std::ranges::for_each(live, free);
  return timer.pauses();
}

/// A fifth of a full heap is freed at random, and half of that room is taken in blocks that fit no hole.
Pauses opening_holes(std::size_t blocks) {
  constexpr std::size_t bytes = 64_KiB;
  const std::size_t capacity = blocks * (largest_small / 2 + 256);
  const Memory memory = make_allocator("sim", "compacting:capacity=" + std::to_string(capacity));
  std::vector<Handle> small = small_handles(*memory, blocks);
  std::vector<Handle> large(free_one_in(5, small) / 2 / bytes);
  PauseTimer timer;
  for (Handle& handle : large) timer.time([&] { handle = memory->make_handle(bytes); });
  return timer.pauses();
}

/// Half of the blocks are freed, and a request comes after each step.
Pauses rebalancing_in_steps(std::size_t blocks) {
  const Memory memory =
      make_allocator("sim", "compacting:capacity=" + std::to_string(blocks * largest_small));
  std::vector<Handle> handles = small_handles(*memory, blocks);
  free_one_in(2, handles);
  PauseTimer timer;
  for (bool is_complete = false; !is_complete; static_cast<void>(memory->make_handle(4_MiB)))
    timer.time([&] { is_complete = memory->rebalance({.max_bytes = 64_KiB}).complete; });
  return timer.pauses();
}

/// Five steps alike, of this many allocations between them.
Pauses learning(std::size_t allocations) {
  constexpr int steps = 5;
  const Memory memory = make_allocator("sim", "planned");
  PauseTimer timer;
  std::vector<void*> live(allocations / steps / 3);
  for (int step = 0; step < steps; ++step) {
    Random random(1);
    const auto allocate = [&](void*& block) {
      const auto bytes =
          static_cast<std::size_t>(512 * std::exp2(static_cast<double>(random() % 1100) / 100));
      timer.time([&] { block = memory->allocate(bytes); });
    };
    std::ranges::for_each(live, allocate);
    for (std::size_t turn = 0; turn < 2 * live.size(); ++turn) {
      void*& block = live[random() % live.size()];
      memory->deallocate(block);
      allocate(block);
    }
    for (void* const block : live) memory->deallocate(block);
    timer.time([&] { memory->mark_step(); });
  }
  if (memory->stats().planned_allocations == 0) throw std::logic_error("no plan was learned");
  return timer.pauses();
}

/// Every other block of one page is freed, and blocks of two pages follow.
Pauses remapping(std::size_t blocks) {
  constexpr std::size_t page = 2_MiB;
  const Memory memory = make_allocator("sim:memory=16TiB", "paged");
  std::vector<Handle> handles(blocks);
  for (Handle& handle : handles) handle = memory->make_handle(page);
  for (std::size_t at = 0; at < blocks; at += 2) handles[at].reset();
  PauseTimer timer;
  for (std::size_t at = 0; at < blocks; at += 4)
    timer.time([&] { handles[at] = memory->make_handle(2 * page); });
  return timer.pauses();
}

/// Each call comes after a block has been replaced, among holes.
Pauses reading_stats(const std::string& policy, std::size_t blocks) {
  const Memory memory = simulated(policy, blocks * largest_small);
  std::vector<Handle> handles = small_handles(*memory, blocks);
  free_one_in(2, handles);
  Random random(3);
  PauseTimer timer;
  for (int call = 0; call < 2000; ++call) {
    handles[random() % blocks] = memory->make_handle(small_size(random));
    timer.time([&] { benchmark::DoNotOptimize(memory->stats()); });
  }
  return timer.pauses();
}

/// One thread spills every block, while this one pins those that have gone. It waits, so this is wall time.
Pauses pinning_beside_a_spill(std::size_t blocks) {
  const Memory memory = simulated("tiered", 2 * blocks * largest_small);
  std::vector<Handle> spilled = small_handles(*memory, 2000);
  memory->rebalance({.free_bytes = unlimited});
  const std::vector<Handle> others = small_handles(*memory, blocks);
  std::atomic<bool> is_done{false};
  const std::jthread spiller([&] {
    memory->rebalance({.free_bytes = unlimited});
    is_done = true;
  });
  PauseTimer timer(CLOCK_MONOTONIC);
  for (auto handle = spilled.begin(); handle != spilled.end() && !is_done; ++handle) {
    timer.time([&] { static_cast<void>(handle->pin()); });
    std::this_thread::sleep_for(std::chrono::nanoseconds(blocks / 4));
  }
  return timer.pauses();
}

double heap_bytes_for_a_block(const std::string& policy, std::size_t blocks) {
  const auto in_use = [] { return static_cast<double>(mallinfo2().uordblks + mallinfo2().hblkhd); };
  const Memory memory = simulated(policy, blocks * largest_small);
  const double before = in_use();
  const std::vector<Handle> handles = small_handles(*memory, blocks);
  return (in_use() - before) / static_cast<double>(blocks) - sizeof(Handle);
}

void measure_two_figures(benchmark::State& state, std::size_t blocks) {
  const Memory memory = simulated("paged", 0);
  const std::vector<Handle> handles = small_handles(*memory, blocks);
  for ([[maybe_unused]] auto iteration : state)
    benchmark::DoNotOptimize(memory->live_bytes() + memory->reserved_bytes());
  count_items(state, 2);
}

void register_at_size(std::size_t blocks) {
  const std::string size = "/" + std::to_string(blocks) + "/";
  const std::string metadata = "bytes_per_block" + size;
  const auto add = [&](const std::string& name, const std::function<Pauses(std::size_t)>& measure) {
    add_benchmark("pause" + size + name, [=](benchmark::State& state) {
      Pauses pauses;
      malloc_trim(0);  // Or one call would have glibc tidy up after the last benchmark.
      for ([[maybe_unused]] auto iteration : state) pauses = measure(blocks);
      for (std::size_t at = 0; const double figure : {pauses.worst, pauses.nearly_worst, pauses.mean})
        state.counters[pause_counters.at(at++)] = figure;
    })->Iterations(1);
  };
  for (const std::string policy :
       {"caching", "arena", "paged", "compacting", "tiered", "planned", "direct"}) {
    add("grow-" + policy, [=](std::size_t count) { return growing(policy, count); });
    add("stats-" + policy, [=](std::size_t count) { return reading_stats(policy, count); });
    add_benchmark(metadata + policy, [=](benchmark::State& state) {
      for ([[maybe_unused]] auto iteration : state)
        state.counters[figure_counter] = heap_bytes_for_a_block(policy, blocks);
    })->Iterations(1);
  }
  add("open-a-hole", opening_holes);
  add("rebalance-step", rebalancing_in_steps);
  add("learn-a-plan", learning);
  add("remap-over-holes", remapping);
  add("pin-beside-a-spill", pinning_beside_a_spill);
  add_benchmark("live_and_reserved_bytes" + size + "paged", measure_two_figures, blocks);
}

}  // namespace

void register_pause_suites() {
  for (const std::size_t blocks : {10'000U, 100'000U, 1'000'000U}) register_at_size(blocks);
}

}  // namespace berth::bench
