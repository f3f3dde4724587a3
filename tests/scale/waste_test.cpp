#include <random>
#include <thread>

#include "tests/support/helpers.hpp"
#include "tests/support/hooked_backend.hpp"

// Policies must not spend more memory, copying or waiting than they save.

namespace berth::testing {
namespace {

TEST(Waste, AKeptLossHoldsNoLargeSegmentOfACache) {
  const auto memory = make_allocator("sim", "caching:capacity=1400MiB");
  std::vector<Handle> losses;
  for (std::size_t step = 0; step < 40; ++step) {
    const Handle logits = memory->make_handle(300_MiB + step * 4_MiB);
    memory->make_handle(310_MiB + step * 4_MiB).reset();
    losses.push_back(memory->make_handle(4));
  }
  memory->trim();
  EXPECT_EQ(memory->reserved_bytes(), 2_MiB);
}

TEST(Waste, LoadingWeightsThroughTiersMovesLessThanItSpills) {
  const auto memory = make_allocator("sim", "tiered:capacity=4GiB");
  std::vector<Handle> weights;
  for (int layer = 0; layer < 32; ++layer) {
    for (const std::size_t bytes : {32_MiB, 32_MiB, 32_MiB, 32_MiB, 86_MiB, 86_MiB, 86_MiB, 8_KiB, 8_KiB})
      weights.push_back(memory->make_handle(bytes));
  }
  EXPECT_LT(memory->stats().moved_bytes, memory->stats().spilled_bytes / 2);
}

TEST(Waste, MixedSizesThroughTiersMoveLessThanTheyRestore) {
  const auto memory = make_allocator("sim", "tiered:capacity=256MiB");
  std::mt19937 random(1);
  std::vector<Handle> blocks(500);
  for (Handle& block : blocks) block = memory->make_handle(4_KiB << random() % 11);
  for (int turn = 0; turn < 5000; ++turn) static_cast<void>(blocks[random() % blocks.size()].pin());
  EXPECT_LT(memory->stats().moved_bytes, memory->stats().restored_bytes);
}

TEST(Waste, APinDoesNotWaitForAnotherThreadsWholeSpill) {
  const auto backend = std::make_shared<HookedBackend>(BackendTraits{.host_accessible = false});
  const auto memory = make_allocator(backend, "tiered:capacity=8MiB");
  const Handle spilled = filled_handle(*memory, 1_KiB, 1);
  memory->rebalance({.free_bytes = unlimited});
  const std::vector<Handle> others = row_of_handles(*memory, 4000, 1_KiB);
  std::atomic<std::size_t> copied{0};
  std::atomic<bool> has_pinned{false};
  backend->before_read = [&] {
    ++copied;
    if (!has_pinned) std::this_thread::sleep_for(std::chrono::milliseconds(10));
  };
  const std::jthread spiller([&] { memory->rebalance({.free_bytes = unlimited}); });
  while (copied == 0) std::this_thread::yield();
  const Pin pin = spilled.pin();
  EXPECT_LT(copied, others.size());
  has_pinned = true;
}

}  // namespace
}  // namespace berth::testing
