#include "tests/support/helpers.hpp"

namespace berth::testing {
namespace {

TEST(Arena, TakesItsMemoryOnceAndServesAllOfIt) {
  for (const std::size_t capacity : {std::size_t{256}, std::size_t{1000}, 8_MiB}) {
    const auto memory = make_allocator("host", "arena:capacity=" + std::to_string(capacity));
    EXPECT_EQ(memory->stats().reserved_bytes, capacity);
    static_cast<void>(row_of_handles(*memory, 3, 64));
    EXPECT_EQ(memory->stats().largest_free_bytes, capacity);
    EXPECT_TRUE(holds(*memory, filled_handle(*memory, capacity, 1), 1));
    EXPECT_EQ(memory->trim(), 0U);
    EXPECT_EQ(memory->stats().backend_calls, 1U);
  }
}

TEST(Arena, TakesTheBestFittingHole) {
  const auto memory = make_allocator("sim", "arena:capacity=9MiB");
  std::vector<Handle> row = row_of_handles(*memory, 9, 1_MiB);
  for (const std::size_t i : {0U, 1U, 2U, 4U, 6U, 7U}) row[i].reset();
  EXPECT_EQ(offset_of(memory->make_handle(2_MiB)), 6_MiB);
  EXPECT_EQ(offset_of(memory->make_handle(1_MiB)), 4_MiB);
}

TEST(Arena, PlacesBesideTheOlderNeighbour) {
  const auto memory = make_allocator("sim", "arena:capacity=10MiB");
  const Handle first = memory->make_handle(1_MiB);
  const Handle second = memory->make_handle(1_MiB);
  const Handle third = memory->make_handle(1_MiB);
  EXPECT_EQ(offset_of(first), 0_MiB);
  EXPECT_EQ(offset_of(second), 9_MiB);  // A wall is older than any block.
  EXPECT_EQ(offset_of(third), 1_MiB);
}

TEST(Arena, FindsTheOneHoleThatFitsAmongManyOfItsClass) {
  const auto memory = make_allocator("host", "arena:capacity=" + std::to_string(40 * (1_MiB + 64)));
  std::vector<Handle> row = row_of_handles(*memory, 40, 1_MiB + 64);
  // Shrinking a block by 64 bytes first leaves a hole that is just too small.
  row[1].reset();
  std::vector<Handle> plugs;
  for (std::size_t i = 3; i < row.size(); i += 2) {
    void* const raw = memory->reallocate(memory->unbind(row[i]), 64);
    memory->bind(raw, plugs.emplace_back());
  }
  EXPECT_EQ(offset_of(memory->make_handle(1_MiB + 64)), 1_MiB + 64);
}

TEST(Arena, OddBytesInTheCapacityChangeNoPlacement) {
  for (const std::size_t capacity : {8_MiB, 8_MiB + 1}) {
    const auto memory = make_allocator("sim", "arena:capacity=" + std::to_string(capacity));
    std::vector<Handle> row = row_of_handles(*memory, 8, 1_MiB);
    row.front().reset();
    row.back().reset();
    EXPECT_EQ(offset_of(memory->make_handle(1_MiB)), 0U);
  }
}

TEST(Arena, ReallocatesInPlaceWhenItIsFull) {
  const auto memory = make_allocator("host", "arena:capacity=1MiB");
  void* const block = memory->allocate(600_KiB);
  memory->deallocate(memory->allocate(64));  // Cached, it stands in the way.
  EXPECT_EQ(memory->reallocate(block, 1_MiB), block);
  EXPECT_EQ(memory->reallocate(block, 100), block);
  EXPECT_EQ(memory->stats().largest_free_bytes, 1_MiB - 128);
  memory->deallocate(block);
}

TEST(Arena, MaxBlocksIsALimitOnLiveBlocks) {
  const auto memory = make_allocator("host", "arena:capacity=1MiB,max_blocks=4");
  static_cast<void>(row_of_handles(*memory, 4, 100));
  const std::vector<Handle> row = row_of_handles(*memory, 4, 200);
  EXPECT_THAT(failure_of([&] { return memory->allocate(1); }).message, HasSubstr("raise max_blocks"));
  EXPECT_EQ(code_of([] { return make_allocator("host", "arena:capacity=1MiB,max_blocks=9999999999"); }),
            ErrorCode::invalid_spec);
}

TEST(BumpArena, StartsAgainOnlyWhenItsLastBlockIsFreed) {
  const auto memory = make_allocator("host", "arena:capacity=1KiB,mode=bump");
  Handle first = memory->make_handle(512);
  Handle second = filled_handle(*memory, 256, 1);
  first.reset();
  EXPECT_EQ(memory->stats().largest_free_bytes, 256U);
  EXPECT_EQ(memory->try_allocate(512), nullptr);
  EXPECT_EQ(offset_of(filled_handle(*memory, 256, 2)), 768U);
  EXPECT_TRUE(holds(*memory, second, 1));
  second.reset();
  EXPECT_EQ(offset_of(memory->make_handle(1_KiB)), 0U);
}

}  // namespace
}  // namespace berth::testing
