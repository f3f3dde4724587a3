#include <algorithm>
#include <atomic>
#include <cmath>
#include <cstring>
#include <random>

#include <berth/berth.hpp>

#include "bench/suites/suites.hpp"

namespace berth::bench {
namespace {

void pin_and_unpin(benchmark::State& state, const std::string& policy) {
  const Handle handle = make_allocator("host", policy)->make_handle(4_KiB);
  for ([[maybe_unused]] auto iteration : state) benchmark::DoNotOptimize(handle.pin().get());
  count_items(state, 1);
}

void increment_and_decrement(benchmark::State& state) {
  std::atomic<std::uint64_t> count{0};
  benchmark::DoNotOptimize(&count);
  for ([[maybe_unused]] auto iteration : state) {
    count.fetch_add(1, std::memory_order_acquire);
    count.fetch_sub(1, std::memory_order_acq_rel);
  }
  count_items(state, 1);
}

/// Fills an allocator with `count` touched blocks, and frees every other one.
std::vector<Handle> fragment(AllocatorInterface& memory, std::size_t count, std::size_t block_bytes) {
  std::vector<std::pair<void*, Handle>> blocks;
  blocks.reserve(count);
  for (std::size_t i = 0; i < count; ++i) {
    Handle handle = memory.make_handle(block_bytes, {.zeroed = true});
    blocks.emplace_back(*handle, std::move(handle));
  }
  std::ranges::sort(blocks, {}, [](const auto& block) { return block.first; });
  std::vector<Handle> kept;
  for (std::size_t i = 1; i < count; i += 2) kept.push_back(std::move(blocks[i].second));
  return kept;
}

/// An item is one block moved.
void rebalance(benchmark::State& state, std::size_t count, std::size_t block_bytes) {
  const auto memory = make_allocator("host", "compacting:capacity=" + std::to_string(count * block_bytes));
  std::vector<Handle> kept;
  for ([[maybe_unused]] auto iteration : state) {
    state.PauseTiming();
    kept.clear();
    kept = fragment(*memory, count, block_bytes);
    state.ResumeTiming();
    if (memory->rebalance().moved_blocks != kept.size()) state.SkipWithError("not every block moved");
  }
  count_items(state, count / 2);
}

/// The copies of that rebalance, on the same kind of memory.
void move_by_hand(benchmark::State& state, std::size_t count, std::size_t block_bytes) {
  const auto memory = make_allocator("host", "direct");
  const Handle whole = memory->make_handle(count * block_bytes);
  auto* const base = static_cast<std::byte*>(*whole);
  for ([[maybe_unused]] auto iteration : state) {
    state.PauseTiming();
    std::memset(base, 0, whole.size());
    state.ResumeTiming();
    for (std::size_t i = 0; i < count / 2; ++i)
      std::memmove(base + i * block_bytes, base + (2 * i + 1) * block_bytes, block_bytes);
    benchmark::ClobberMemory();
  }
  count_items(state, count / 2);
}

/// Frees a random one of `live` blocks and allocates another, of 64 bytes to 256 KiB, evenly by magnitude.
void churn(benchmark::State& state, const std::string& policy, std::size_t live) {
  const auto memory = make_allocator("host", policy + ":capacity=" + std::to_string(live * 128_KiB));
  std::mt19937_64 random(live);
  std::vector<std::size_t> sizes(4096);
  for (std::size_t& size : sizes)
    size = static_cast<std::size_t>(std::exp2(std::uniform_real_distribution(6.0, 18.0)(random)));

  std::vector<void*> blocks(live);
  const auto replace = [&](void*& block) {
    memory->deallocate(block);
    block = memory->allocate(sizes[random() % 4096]);
  };
  for (void*& block : blocks) replace(block);
  for (std::size_t i = 0; i < live; ++i) replace(blocks[random() % live]);
  for ([[maybe_unused]] auto iteration : state) replace(blocks[random() % live]);
  count_items(state, 1);
  for (void* block : blocks) memory->deallocate(block);
}

}  // namespace

void register_handle_suites() {
  add_benchmark("pin/pair/berth", pin_and_unpin, "compacting");
  for (const std::string policy : {"compacting", "tiered"})
    add_benchmark("idle_pin/pair/" + policy, pin_and_unpin, policy + ":capacity=1MiB");
  add_benchmark("pin/pair/atomic", increment_and_decrement);
  add_benchmark("copy/4MiB/berth", rebalance, 256UL, 4_MiB)->Iterations(3);
  add_benchmark("copy/4MiB/memmove", move_by_hand, 256UL, 4_MiB)->Iterations(3);
  for (const std::size_t live : {100'000UL, 1'000'000UL}) {
    const std::string size = std::to_string(live);
    for (const std::string policy : pooling_policies) {
      add_benchmark(std::string("churn/").append(policy).append("/").append(size), churn, policy, live)
          ->Iterations(1'000'000);
    }
    add_benchmark("rebalance/256B/" + size, rebalance, 2 * live, 256UL)->Iterations(2);
  }
}

}  // namespace berth::bench
