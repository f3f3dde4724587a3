#include <random>

#include "tests/support/helpers.hpp"

namespace berth::testing {
namespace {

TEST(Caching, SplitsAndMerges) {
  const auto memory = make_allocator("host", "caching");
  memory->make_handle(12_MiB).reset();
  static_cast<void>(row_of_handles(*memory, 4, 3_MiB));
  memory->make_handle(12_MiB).reset();
  EXPECT_EQ(memory->stats().backend_calls, 1U);
}

TEST(Caching, StepRoundsSizes) {
  const auto memory = make_allocator("host", "caching:step=3KiB");
  const Handle handle = memory->make_handle(3_KiB + 1);
  EXPECT_EQ(memory->snapshot().segments[0].blocks[0].placed_size, 6_KiB);
  EXPECT_EQ(memory->stats().live_bytes, 3_KiB + 1);
  EXPECT_EQ(code_of([] { return make_allocator("host", "caching:step=0"); }), ErrorCode::invalid_spec);
}

TEST(Caching, MaxCachedBoundsIdleMemoryAfterEveryFree) {
  for (const std::size_t bound : {0_MiB, 250_MiB}) {
    const auto memory = make_allocator("sim", "caching:max_cached=" + std::to_string(bound));
    memory->make_handle(100).reset();
    std::vector<Handle> row = row_of_handles(*memory, 6, 100_MiB);
    for (Handle& handle : row) {
      handle.reset();
      EXPECT_LE(memory->stats().reserved_bytes, memory->stats().live_bytes + bound);
    }
    EXPECT_GE(memory->stats().reserved_bytes, bound - bound / 5);
  }
}

TEST(Caching, TrimGivesIdleMemoryBack) {
  const auto memory = make_allocator("sim", "caching");
  static_cast<void>(row_of_handles(*memory, 4, 100_MiB));
  memory->make_handle(100).reset();
  EXPECT_EQ(memory->trim({.keep_bytes = 350_MiB}), 100_MiB);
  memory->trim();
  EXPECT_EQ(memory->stats().reserved_bytes, 0U);
}

TEST(Caching, AnEmptyPoolServesItsWholeCapacity) {
  for (const std::string options :
       {"capacity=1000", "capacity=3MB", "capacity=100MiB", "capacity=5MiB,step=2MiB"}) {
    for (const char* backend : {"host", "sim"}) {
      const auto memory = make_allocator(backend, "caching:" + options);
      const std::size_t capacity = memory->available();
      for (const std::size_t size : {std::size_t{1}, capacity / 5, capacity, capacity / 3, capacity - 1}) {
        EXPECT_TRUE(memory->make_handle(size)) << options;
      }
      EXPECT_EQ(memory->stats().peak_reserved_bytes, capacity);
    }
  }
}

TEST(Caching, SmallBlocksDoNotTakeALargeIdleSegmentWhileThereIsRoom) {
  const auto memory = make_allocator("sim", "caching:capacity=12GiB");
  memory->make_handle(11_GiB).reset();
  const std::vector<Handle> small = row_of_handles(*memory, 5, 1_MiB);
  EXPECT_TRUE(memory->make_handle(11_GiB));
}

TEST(Caching, SizesThatCreepUpwardsLeaveBoundedMemory) {
  const auto memory = make_allocator("sim", "caching");
  for (std::size_t size = 100_MiB; size < 2_GiB; size += 3_MiB) memory->make_handle(size).reset();
  EXPECT_LE(memory->stats().peak_reserved_bytes, 3 * memory->stats().peak_live_bytes + 8_MiB);
}

/// A random step: each entry frees its slot's block, and puts one of that size there.
std::vector<std::pair<std::size_t, std::size_t>> random_step(std::uint64_t seed, std::size_t slots) {
  std::mt19937_64 random(seed);
  std::vector<std::size_t> sizes(1 + random() % 40);
  for (std::size_t& size : sizes) size = 1 + random() % (1_GiB >> random() % 24);
  std::vector<std::pair<std::size_t, std::size_t>> step(10 + random() % 400);
  for (auto& [slot, size] : step)
    std::tie(slot, size) =
        std::pair(random() % slots, random() % 4 == 0 ? 0 : sizes[random() % sizes.size()]);
  return step;
}

TEST(Caching, ARepeatedStepMakesNoBackendCallOnceWarm) {
  for (std::uint64_t seed = 0; seed < 200; ++seed) {
    const auto memory = make_allocator("sim", "caching");
    const std::vector<Handle> weights = row_of_handles(*memory, seed % 7, 3_MiB);
    const std::size_t slots = 1 + seed % 50;
    const auto step = random_step(seed, slots);
    const auto run = [&](int times) {
      for (int i = 0; i < times; ++i) {
        std::vector<Handle> blocks(slots);
        for (const auto& [slot, size] : step) blocks[slot] = memory->make_handle(size);
      }
      return memory->stats().backend_calls;
    };
    const std::uint64_t warm = run(5);
    EXPECT_EQ(run(30), warm) << "seed " << seed;
  }
}

}  // namespace
}  // namespace berth::testing
