#include <cstring>

#include "tests/support/helpers.hpp"
#include "tests/support/in_child.hpp"
#include "tests/support/process_figures.hpp"

namespace berth::testing {
namespace {

/// Leaves every other one of `count` blocks.
std::vector<Handle> comb(AllocatorInterface& memory, std::size_t count, std::size_t bytes) {
  std::vector<Handle> row = row_of_handles(memory, count, bytes);
  for (std::size_t i = 0; i < count; i += 2) row[i].reset();
  return row;
}

TEST(Paged, HolesServeALargerBlockAndNothingMoves) {
  for (const char* spec : {"paged", "paged:capacity=32MiB"}) {
    const auto memory = make_allocator("host", spec);
    const std::vector<Handle> row = comb(*memory, 16, 2_MiB);
    void* const address = *row[1];
    const Handle large = filled_handle(*memory, 16_MiB, 99);
    const Stats stats = memory->stats();
    EXPECT_EQ(stats.peak_reserved_bytes, 32_MiB);
    EXPECT_EQ(stats.remapped_bytes, 16_MiB);
    EXPECT_EQ(stats.moved_bytes, 0U);
    EXPECT_EQ(*row[1], address);
    EXPECT_TRUE(row_is_intact(*memory, row) && holds(*memory, large, 99));
  }
}

TEST(Paged, AnAlignedBlockTakesTheHoleThatOneLikeItHasLeft) {
  const auto memory = make_allocator("host", "paged:check=off");
  const AllocateOptions aligned{.alignment = 4_KiB};
  void* const first = memory->allocate(3_MiB, aligned);
  const Handle fence = memory->make_handle(3_MiB, aligned);
  memory->deallocate(first);
  const Handle again = memory->make_handle(3_MiB, aligned);
  EXPECT_EQ(*again, first);
}

TEST(Paged, ARemapTakesTheMemoryAlongAndATrimGivesItBack) {
  const auto memory = make_allocator("host", "paged:check=off");
  void* const first = memory->allocate(4_MiB);
  const Handle fence = memory->make_handle(2_MiB);
  std::memset(first, 1, 4_MiB);
  memory->deallocate(first);
  void* const second = memory->allocate(6_MiB);
  EXPECT_EQ(resident_bytes(first, 4_MiB), 0U);
  std::memset(second, 1, 6_MiB);
  memory->deallocate(second);
  EXPECT_EQ(memory->trim({.keep_bytes = 4_MiB}), 4_MiB);
  EXPECT_EQ(resident_bytes(second, 6_MiB), 2_MiB);
}

TEST(Paged, ARepeatedStepCallsNoBackendOnceWarmUnlessTheCapacityForcesIt) {
  for (const bool is_tight : {false, true}) {
    const auto memory = make_allocator("sim", is_tight ? "paged:capacity=64MiB" : "paged");
    const auto step = [&] {
      const std::uint64_t before = memory->stats().backend_calls;
      std::vector<Handle> row(16);
      for (Handle& block : row) block = memory->make_handle(4_MiB);
      for (std::size_t i = 0; i < row.size(); i += 2) row[i].reset();
      const Handle large = memory->make_handle(32_MiB);
      return memory->stats().backend_calls - before;
    };
    step();
    step();
    EXPECT_EQ(step() != 0, is_tight);
    EXPECT_EQ(memory->stats().peak_reserved_bytes, is_tight ? 64_MiB : 96_MiB);
  }
}

TEST(Paged, SmallBlocksHoldNoPageBetweenLargeOnes) {
  const auto memory = make_allocator("sim", "paged");
  std::vector<Handle> small;
  std::vector<Handle> large;
  for (int i = 0; i < 50; ++i) {
    large.push_back(memory->make_handle(5_MiB));
    small.push_back(memory->make_handle(1_KiB));
  }
  large.clear();
  memory->trim();
  EXPECT_EQ(memory->stats().reserved_bytes, 2_MiB);
}

TEST(Paged, WithNoPageLeftABlockSharesOneWithTheOtherKind) {
  const auto memory = make_allocator("sim", "paged:capacity=4MiB");
  const Handle large = memory->make_handle(3_MiB);
  const Handle small = memory->make_handle(1_KiB);
  EXPECT_EQ(memory->stats().largest_free_bytes, 1_MiB - 1_KiB);
}

TEST(Paged, ABlockGrowsInPlaceOntoNewPagesOrStaysAsItWas) {
  const auto memory = make_allocator("host", "paged:capacity=16MiB");
  void* const block = memory->allocate(1_MiB);
  fill(*memory, block, 1_MiB, 1);
  EXPECT_EQ(memory->reallocate(block, 13_MiB), block);
  const Handle small = memory->make_handle(1);
  EXPECT_EQ(code_of([&] { return memory->reallocate(block, 15_MiB); }), ErrorCode::out_of_memory);
  EXPECT_TRUE(memory->size_of(block) == 13_MiB && holds(*memory, block, 1_MiB, 1));
  memory->deallocate(block);
}

TEST(Paged, BlocksGoOnIntoFurtherRangesOfAddresses) {
  const auto memory = make_allocator("sim", "paged");
  std::vector<Handle> blocks;
  for (const std::size_t bytes : {60_GiB, 60_GiB, 1000_GiB}) blocks.push_back(memory->make_handle(bytes));
  blocks[0].reset();
  blocks.push_back(memory->make_handle(70_GiB));
  EXPECT_EQ(memory->stats().peak_reserved_bytes, 1130_GiB);
}

TEST(Paged, ASnapshotShowsEachRunOfMappedPages) {
  const auto memory = make_allocator("host", "paged");
  const std::vector<Handle> row = comb(*memory, 4, 2_MiB);
  memory->trim();
  const Snapshot snapshot = memory->snapshot();
  ASSERT_EQ(snapshot.segments.size(), 2U);
  EXPECT_EQ(snapshot.segments[1].base, *row[3]);
  EXPECT_EQ(snapshot.segments[1].size, 2_MiB);
  EXPECT_EQ(snapshot.segments[1].blocks.at(0).offset, 0U);
}

TEST(Paged, ScatteredPagesStayWellUnderTheLimitOnMappings) {
  const std::size_t limit = limit_on_mappings();
  if (limit > 100'000) GTEST_SKIP() << "this system's limit is out of reach";
  const auto page = static_cast<std::size_t>(sysconf(_SC_PAGESIZE));
  const auto memory = make_allocator("host", "paged:check=off,page=" + std::to_string(page));
  const std::size_t before = count_mappings();
  std::vector<Handle> row(limit);
  for (Handle& block : row) *static_cast<char*>(*(block = memory->make_handle(page))) = 1;
  for (std::size_t i = 0; i < row.size(); i += 2) row[i].reset();
  const Handle large = filled_handle(*memory, limit / 2 * page, 1);
  EXPECT_EQ(memory->stats().remapped_bytes, large.size());
  EXPECT_LT(count_mappings() - before, limit / 3);
  EXPECT_TRUE(holds(*memory, large, 1));
}

TEST(Paged, ALimitOnTheProcessesDataIsOutOfMemoryAndNoHang) {
  EXPECT_TRUE(in_child([] {
    const auto memory = make_allocator("host", "paged:check=off");
    std::vector<Handle> row = row_of_handles(*memory, 3, 10_MiB);
    row[2].reset();
    return leave_only(RLIMIT_DATA, 50_MiB) && memory->try_allocate(100_MiB) == nullptr &&
           holds(*memory, filled_handle(*memory, 20_MiB, 9), 9) && row_is_intact(*memory, row);
  }));
}

TEST(Paged, OnceMemoryIsShortPiecesMakeWayForPagesUntilAllIsTrimmed) {
  const auto memory = make_allocator("sim:like=cuda,memory=64GiB", "paged");
  const auto calls_for = [&](std::size_t bytes) {
    const std::uint64_t before = memory->stats().driver_calls;
    memory->deallocate(memory->allocate(bytes));
    return memory->stats().driver_calls - before;
  };
  EXPECT_EQ(calls_for(1_GiB), 2 * (1_GiB / 32_MiB) + 1);
  static_cast<void>(calls_for(63_GiB));
  {
    // In pieces of 32 MiB, these holes could not be given back.
    const std::vector<Handle> row = comb(*memory, 64, 16_MiB);
    EXPECT_TRUE(memory->make_handle(64_GiB - 512_MiB));
  }
  memory->trim();
  EXPECT_EQ(calls_for(1_GiB), 2 * (1_GiB / 32_MiB) + 1);
}

TEST(Paged, AFailureSaysWhenPiecesKeepTheRoomAndItsAdviceHolds) {
  const auto why_not = [](const char* spec) {
    const auto memory = make_allocator("sim:like=cuda,memory=64GiB", spec);
    memory->deallocate(memory->allocate(32_GiB));
    const std::vector<Handle> row = comb(*memory, 2048, 16_MiB);
    return failure_of([&] { return memory->make_handle(40_GiB); }).message;
  };
  EXPECT_THAT(why_not("paged"), HasSubstr("page=2MiB"));
  EXPECT_EQ(why_not("paged:page=2MiB"), "");
}

TEST(Paged, AFailureSaysThatPagesAreShared) {
  const auto memory = make_allocator("host", "paged:capacity=8MiB");
  const std::vector<Handle> row = comb(*memory, 8, 1_MiB);
  EXPECT_THAT(failure_of([&] { return memory->allocate(3_MiB); }).message,
              HasSubstr("choose a smaller page"));
}

TEST(Paged, WrongPagesAndBackendsAreNamed) {
  for (const char* spec : {"paged:page=3MiB", "paged:page=1KiB", "paged:page=0", "paged:page=2GiB"})
    EXPECT_THAT(failure_of([&] { return make_allocator("host", spec); }).message,
                HasSubstr("a power of two from"))
        << spec;
  EXPECT_THAT(failure_of([] { return make_allocator("host", "paged:capacity=1MiB,page=2MiB"); }).message,
              HasSubstr("less than one page"));
  EXPECT_THAT(
      failure_of([] { return make_allocator(make_backend(std::malloc, std::free), "paged"); }).message,
      AllOf(HasSubstr("remap pages"), HasSubstr("caching")));
}

TEST(Zeroed, ALargeBlockTouchesNoPageThatHadNoMemory) {
  for (const char* spec : {"paged:check=off", "caching:check=off"}) {
    const auto memory = make_allocator("host", spec);
    for (const std::size_t bytes : {32_MiB, 1_GiB}) {
      auto* block = static_cast<char*>(memory->allocate(bytes));
      for (const std::size_t at : {std::size_t{0}, bytes / 2, bytes - 1}) block[at] = 1;
      memory->deallocate(block);
      block = static_cast<char*>(memory->allocate(bytes, {.zeroed = true}));
      EXPECT_LE(resident_bytes(block, bytes), 6_MiB) << spec;
      EXPECT_EQ(block[0] + block[bytes / 2] + block[bytes - 1], 0) << spec;
      memory->deallocate(block);
    }
  }
}

}  // namespace
}  // namespace berth::testing
