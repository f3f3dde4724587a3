#include <random>

#include "tests/support/fake_device.hpp"
#include "tests/support/helpers.hpp"

namespace berth::testing {
namespace {

/// Lays blocks of these sizes, in MiB, out from offset 0 in a capacity that they fill. A negative size is a
/// hole.
struct Layout {
  explicit Layout(const std::vector<int>& sizes, const std::string& options = "") {
    std::size_t total = 0;
    for (const int size : sizes) total += static_cast<std::size_t>(std::abs(size)) * 1_MiB;
    memory = make_allocator("host", "compacting:capacity=" + std::to_string(total) + options);
    for (const int size : sizes) {
      // Each block is cut from the front of the rest.
      void* const raw = memory->reallocate(memory->allocate(memory->available()),
                                           static_cast<std::size_t>(std::abs(size)) * 1_MiB);
      fill(*memory, raw, memory->size_of(raw), blocks.size());
      memory->bind(raw, blocks.emplace_back());
    }
    for (std::size_t i = 0; i < sizes.size(); ++i) {
      if (sizes[i] < 0) blocks[i].reset();
    }
  }
  Layout(const Layout&) = delete;
  Layout& operator=(const Layout&) = delete;
  ~Layout() { EXPECT_TRUE(row_is_intact(*memory, blocks)); }

  /// The MiB that are moved to serve a request.
  [[nodiscard]] std::size_t cost_of(std::size_t bytes) const {
    static_cast<void>(filled_handle(*memory, bytes, 99));
    return memory->stats().moved_bytes / 1_MiB;
  }

  std::shared_ptr<AllocatorInterface> memory;
  std::vector<Handle> blocks;
};

TEST(Compacting, ABoundBlockMovesWithItsBytesAndAnUnboundNeighbourStaysPut) {
  Layout layout({-1, 1, 1});
  AllocatorInterface& memory = *layout.memory;
  void* const before = memory.unbind(layout.blocks[1]);
  void* const neighbour = memory.unbind(layout.blocks[2]);

  Handle handle;
  memory.bind(before, handle);
  const RebalanceResult result = memory.rebalance();
  void* const after = memory.unbind(handle);
  EXPECT_NE(after, before);
  EXPECT_TRUE(holds(memory, after, 1_MiB, 1));
  EXPECT_TRUE(memory.owns(neighbour));
  EXPECT_TRUE(holds(memory, neighbour, 1_MiB, 2));
  EXPECT_EQ(result.moved_bytes, 1_MiB);
  EXPECT_EQ(result.moved_blocks, 1U);
  EXPECT_TRUE(result.complete);
  memory.deallocate(after);
  memory.deallocate(neighbour);
}

TEST(Compacting, MovesNothingWhileThereIsAHole) { EXPECT_EQ(Layout({1, -2, 1, -1}).cost_of(2_MiB), 0U); }

TEST(Compacting, SlidesTheCheapestWindow) { EXPECT_EQ(Layout({-2, 5, -2, 3, -2, 7, -2}).cost_of(4_MiB), 3U); }

TEST(Compacting, EvacuatesWhereThatIsCheaperThanSliding) {
  EXPECT_EQ(Layout({-3, 1, 9, -1}).cost_of(4_MiB), 1U);
}

TEST(Compacting, EvacuatesSomeAndSlidesTheRest) {
  EXPECT_EQ(Layout({-2, 3, 1, -2, 20, -1}).cost_of(5_MiB), 4U);
}

TEST(Compacting, EvacuatesPastABlockThatCannotMove) {
  const Layout layout({-2, 1, 1, -1});
  const Pin pin = layout.blocks[2].pin();
  EXPECT_EQ(layout.cost_of(3_MiB), 1U);
}

TEST(Compacting, JoinsHolesElsewhereFirstIfItMust) {
  const Layout layout({-1, 2, -1, 2, 1, 2, -3});
  const Pin pin = layout.blocks[4].pin();
  EXPECT_EQ(layout.cost_of(5_MiB), 6U);
}

TEST(Compacting, OpensAHoleAcrossTensOfThousandsOfBlocks) {
  const auto memory = make_allocator("sim", "compacting:capacity=20MiB");
  std::vector<Handle> blocks(20_MiB / 256);
  for (Handle& block : blocks) block = memory->make_handle(256);
  std::erase_if(blocks, [](const Handle& block) { return offset_of(block) % 512 == 0; });
  EXPECT_TRUE(memory->make_handle(9_MiB));
  EXPECT_LE(memory->stats().moved_bytes, 9_MiB);
}

TEST(Compacting, FailsWithoutMovingIfFixedBlocksSplitTheBytes) {
  Layout layout({-2, 1, 2, -2, 1});
  void* const raw = layout.memory->unbind(layout.blocks[2]);
  EXPECT_THAT(failure_of([&] { return layout.cost_of(4_MiB); }).message,
              HasSubstr("bind the 2.00 MiB of raw blocks"));
  EXPECT_EQ(layout.memory->stats().moved_bytes, 0U);
  layout.memory->bind(raw, layout.blocks[2]);
  EXPECT_EQ(layout.cost_of(4_MiB), 2U);
}

TEST(Compacting, LeavesMovingToTheCallerIfAsked) {
  const Layout layout({-1, 1, -1}, ",auto_rebalance=off");
  EXPECT_EQ(layout.memory->try_allocate(2_MiB), nullptr);
  layout.memory->rebalance();
  EXPECT_EQ(layout.cost_of(2_MiB), 1U);
}

TEST(Compacting, FillsTheRoomInFrontOfAPinnedBlock) {
  const Layout layout({1, -2, 1, -1, 3, 2});
  const std::array pins{layout.blocks[0].pin(), layout.blocks[2].pin()};
  const RebalanceResult result = layout.memory->rebalance();
  EXPECT_EQ(result.skipped_pinned, 1U);  // The first would not have moved anyway.
  EXPECT_TRUE(result.complete);
  EXPECT_EQ(offset_of(layout.blocks[5]), 1_MiB);
  EXPECT_EQ(layout.memory->stats().largest_free_bytes, 3_MiB);
}

TEST(Compacting, TwoRawBlocksNeverShareATinyArena) {
  const auto memory = make_allocator("host", "compacting:capacity=256");
  void* const first = memory->allocate(200);
  fill(*memory, first, 200, 1);
  EXPECT_EQ(memory->try_allocate(200), nullptr);
  EXPECT_TRUE(holds(*memory, first, 200, 1));
  memory->deallocate(first);
}

TEST(Compacting, WithOnlyHandlesARequestFailsOnlyIfTheBytesAreNotThere) {
  const auto memory = make_allocator("sim", "compacting:capacity=64MiB");
  std::mt19937_64 random(1);
  std::vector<Handle> blocks(300);
  for (int i = 0; i < 20'000; ++i) {
    Handle& block = blocks[random() % blocks.size()];
    block.reset();
    const std::size_t size = std::min(1 + random() % (16_MiB >> random() % 12), memory->available());
    ASSERT_NO_THROW(block = memory->make_handle(size)) << i;
  }
  EXPECT_GT(memory->stats().moved_bytes, 1_GiB);
}

TEST(Compacting, ARequestThatFailsWouldAlsoFailAfterARebalance) {
  std::size_t failures = 0;
  for (std::uint64_t seed = 0; seed < 40; ++seed) {
    const auto memory = make_allocator("sim", "compacting:capacity=1MiB");
    std::mt19937_64 random(seed);
    std::vector<Handle> blocks(30);
    Pin pin;
    for (int i = 0; i < 400; ++i) {
      Handle& block = blocks[random() % blocks.size()];
      if (i == 40) pin = block.pin();
      block.reset();
      const std::size_t size = 1_KiB * (1 + random() % (random() % 8 == 0 ? 400 : 60));
      const AllocateOptions options{.alignment = 256UL << random() % (1 + seed % 8)};
      void* const raw = memory->try_allocate(size, options);
      memory->bind(raw, block);
      if (raw != nullptr || size > memory->available()) continue;
      ++failures;
      memory->rebalance();
      ASSERT_EQ(memory->try_allocate(size, options), nullptr) << "seed " << seed;
    }
  }
  EXPECT_GT(failures, 0U);
}

/// Random blocks with random holes, a few of them over-aligned or pinned.
struct Scatter {
  Scatter(const std::string& policy, std::uint64_t seed) : memory(make_allocator("sim", policy)) {
    std::mt19937_64 random(seed);
    for (int i = 0; i < 400; ++i) {
      blocks.push_back(memory->make_handle(1 + random() % (4_MiB >> random() % 10),
                                           {.alignment = i % 37 == 0 ? 64_KiB : 0}));
    }
    for (Handle& block : blocks) {
      if (random() % 3 != 0) block.reset();
      if (random() % 60 == 0) pins.push_back(block.pin());
    }
  }

  [[nodiscard]] std::vector<std::size_t> offsets() const {
    std::vector<std::size_t> result;
    for (const Handle& block : blocks) result.push_back(offset_of(block));
    return result;
  }

  std::shared_ptr<AllocatorInterface> memory;
  std::vector<Handle> blocks;
  std::vector<Pin> pins;
};

TEST(Compacting, BoundedStepsAddUpToAFullRebalance) {
  for (std::uint64_t seed = 0; seed < 40; ++seed) {
    const std::string policy = seed % 2 == 0 ? "compacting:capacity=1GiB" : "compacting";
    const Scatter at_once(policy, seed);
    const RebalanceResult full = at_once.memory->rebalance();
    EXPECT_TRUE(full.complete);
    EXPECT_EQ(at_once.memory->rebalance().moved_blocks, 0U);

    const Scatter in_steps(policy, seed);
    for (RebalanceResult step; !step.complete;) {
      step = in_steps.memory->rebalance({.max_bytes = 1_MiB});
      EXPECT_TRUE(step.moved_bytes <= 1_MiB || step.moved_blocks == 1);
    }
    EXPECT_EQ(in_steps.memory->stats(), at_once.memory->stats()) << "seed " << seed;
    EXPECT_EQ(in_steps.offsets(), at_once.offsets());
  }
}

TEST(GrowingCompacting, ARebalanceEmptiesAndReleasesSegments) {
  const auto memory = make_allocator("host", "compacting");
  std::vector<Handle> row = row_of_handles(*memory, 64, 1_MiB);
  EXPECT_GE(memory->snapshot().segments.size(), 8U);
  for (std::size_t i = 0; i < row.size(); ++i) {
    if (i % 8 != 0) row[i].reset();
  }
  EXPECT_TRUE(memory->rebalance().complete);
  EXPECT_LE(memory->stats().reserved_bytes, 10_MiB);
  EXPECT_TRUE(row_is_intact(*memory, row));
  row.clear();
  memory->rebalance();
  EXPECT_EQ(memory->stats().reserved_bytes, 0U);
}

TEST(GrowingCompacting, ASmallBlockDoesNotHoldALargeSegment) {
  const auto memory = make_allocator("host", "compacting");
  memory->make_handle(1_GiB).reset();
  const Handle small = filled_handle(*memory, 100, 1);
  memory->rebalance();
  EXPECT_EQ(memory->stats().reserved_bytes, 2_MiB);
  EXPECT_TRUE(holds(*memory, small, 1));
}

TEST(GrowingCompacting, StepsBetweenOtherCallsShareOneNewSegment) {
  const auto memory = make_allocator("sim", "compacting");
  memory->make_handle(1_GiB).reset();
  const std::vector<Handle> row = row_of_handles(*memory, 500, 1_MiB);
  EXPECT_FALSE(memory->rebalance({.max_bytes = 0}).complete);
  EXPECT_EQ(memory->stats().moved_bytes, 0U);
  EXPECT_EQ(memory->stats().reserved_bytes, 1_GiB);

  while (!memory->rebalance({.max_bytes = 4_MiB}).complete) memory->make_handle(256).reset();
  EXPECT_EQ(memory->stats().moved_bytes, 500_MiB);
  EXPECT_EQ(memory->stats().peak_reserved_bytes, 1_GiB + 500_MiB);
  EXPECT_EQ(memory->stats().reserved_bytes, 500_MiB);
}

TEST(GrowingCompacting, EmptiesSegmentsWhenTheBackendHasNoMore) {
  const auto memory = make_allocator("sim:memory=800MiB", "compacting");
  static_cast<void>(row_of_handles(*memory, 8, 100_MiB));
  std::vector<Handle> halves = row_of_handles(*memory, 16, 50_MiB);
  std::erase_if(halves, [](const Handle& half) { return offset_of(half) == 0; });
  EXPECT_TRUE(memory->make_handle(400_MiB));
}

TEST(CompactingInPieces, GathersRoomFromSeveralSegments) {
  const auto memory = make_allocator(std::make_shared<FakeDevice>(4_MiB), "compacting:capacity=13MiB");
  std::vector<Handle> row = row_of_handles(*memory, 12, 1_MiB);
  for (std::size_t i = 0; i < 6; ++i) row[i].reset();
  EXPECT_TRUE(memory->make_handle(4_MiB));
  EXPECT_THAT(failure_of([&] { return memory->make_handle(5_MiB); }).message,
              HasSubstr("at most 4.00 MiB in one piece"));
  EXPECT_TRUE(row_is_intact(*memory, row));
}

}  // namespace
}  // namespace berth::testing
