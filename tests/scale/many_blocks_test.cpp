#include <atomic>
#include <random>
#include <thread>

#include "core/internal/allocator_access.hpp"
#include "tests/support/helpers.hpp"
#include "tests/support/scripted_policy.hpp"

// With so many blocks that tables grow by pages, and plans are made from a sample or in steps.

namespace berth::testing {
namespace {

constexpr std::size_t many = 12'000;
constexpr std::size_t unit = 64;

/// Of one to eight units, each filled with its index as the seed.
std::vector<Handle> many_handles(AllocatorInterface& memory) {
  std::mt19937 random(1);
  std::vector<Handle> row;
  for (std::size_t at = 0; at < many; ++at)
    row.push_back(filled_handle(memory, unit * (1 + random() % 8), at));
  return row;
}

void free_half(std::vector<Handle>& row) {
  std::mt19937 random(2);
  for (Handle& handle : row) {
    if (random() % 2 == 0) handle.reset();
  }
}

TEST(ManyBlocks, EachIsFoundByItsPointerAsTheTablesGrow) {
  for (const char* const policy : {"caching", "direct"}) {
    const auto memory = make_allocator("sim", policy);
    std::vector<void*> blocks;
    for (std::size_t at = 0; at < 40'000; ++at) {
      blocks.push_back(memory->allocate(1 + at % 999));
      ASSERT_EQ(memory->size_of(blocks[at / 2]), 1 + at / 2 % 999);
    }
    for (void* const block : blocks) memory->deallocate(block);
    EXPECT_EQ(memory->stats().live_blocks + memory->stats().misuses, 0U);
  }
}

TEST(ManyBlocks, HolesAreOpenedUntilNoByteIsLeftAndCheaplyAtFirst) {
  const auto memory = make_allocator("host", "compacting:capacity=3500KiB");
  std::vector<Handle> row = many_handles(*memory);
  const Handle rest = memory->make_handle(memory->available());
  free_half(row);
  std::vector<Handle> large;
  while (large.size() < 50) large.push_back(memory->make_handle(8_KiB));
  EXPECT_LT(memory->stats().moved_bytes, 50 * 8_KiB);
  while (memory->available() != 0) large.push_back(memory->make_handle(std::min(8_KiB, memory->available())));
  EXPECT_TRUE(row_is_intact(*memory, row));
  detail::verify_bookkeeping(*memory);
}

TEST(ManyBlocks, TheOnlyStretchWithNoPinIsFound) {
  const auto memory = make_allocator("host", "compacting:capacity=" + std::to_string(many * unit));
  std::vector<Handle> row(many);
  for (Handle& handle : row) handle = memory->make_handle(unit);
  std::ranges::sort(row, {}, offset_of);
  std::vector<Pin> pins;
  for (std::size_t at = 0; at < many; ++at) {
    if (at % 2 == 0) row[at].reset();
    if (at % 8 == 1 && (at < 7000 || at > 7100)) pins.push_back(row[at].pin());
  }
  EXPECT_THAT(offset_of(memory->make_handle(64 * unit)) / unit,
              AllOf(::testing::Gt(6990U), ::testing::Lt(7100U)));
}

TEST(ManyBlocks, StepsOfARebalanceEndThoughRequestsComeBetween) {
  for (const char* const spec : {"compacting:capacity=4MiB", "compacting"}) {
    const auto memory = make_allocator("host", spec);
    std::vector<Handle> row = many_handles(*memory);
    free_half(row);
    const std::size_t live = memory->live_bytes();
    std::size_t steps = 0;
    for (RebalanceResult result; !result.complete; memory->make_handle(100_KiB).reset()) {
      result = memory->rebalance({.max_bytes = 16_KiB});
      ASSERT_LE(result.moved_bytes, 16_KiB);
      ASSERT_LT(++steps, 1000U) << spec;
    }
    memory->trim();
    const Stats stats = memory->stats();
    EXPECT_LE(stats.moved_bytes, 2 * live) << spec;
    EXPECT_EQ(stats.largest_free_bytes, stats.reserved_bytes - live) << spec;
    EXPECT_TRUE(row_is_intact(*memory, row));
    detail::verify_bookkeeping(*memory);
  }
}

TEST(ManyBlocks, StepsOfARebalanceEndThoughHolesKeepOpeningBehindThem) {
  for (const char* const spec : {"compacting:capacity=4MiB", "compacting"}) {
    const auto memory = make_allocator("host", spec);
    std::vector<Handle> row = many_handles(*memory);
    free_half(row);
    std::mt19937 random(5);
    for (int steps = 0; !memory->rebalance({.max_bytes = 64_MiB}).complete; ++steps) {
      ASSERT_LT(steps, 100) << spec;
      for (int change = 0; change < 10; ++change) {
        const std::size_t at = random() % many;
        row[at] = filled_handle(*memory, unit * (1 + random() % 8), at);
      }
    }
    EXPECT_LE(memory->stats().moved_bytes, 4 * memory->live_bytes()) << spec;
    EXPECT_TRUE(row_is_intact(*memory, row));
  }
}

TEST(ManyBlocks, BlocksDoNotWanderAmongSegmentsThatPinsHold) {
  const auto memory = make_allocator("host", "compacting");
  std::vector<Handle> row = many_handles(*memory);
  free_half(row);
  std::vector<Pin> pins;
  for (std::size_t at = 0; at < many; at += 200) pins.push_back(row[at].pin());
  EXPECT_LE(memory->rebalance().moved_bytes, memory->live_bytes());
  EXPECT_EQ(memory->rebalance().moved_bytes, 0U);
}

TEST(ManyBlocks, PaddingIsFilledAsTheBlocksSlide) {
  const auto memory = make_allocator("host", "compacting:capacity=8MiB");
  std::vector<Handle> row = many_handles(*memory);
  for (std::size_t at = 0; at < many; at += 10) {
    row[at] = memory->make_handle(unit, {.alignment = 1_KiB});
    fill(*memory, row[at].pin().get(), unit, at);
  }
  free_half(row);
  EXPECT_LE(memory->rebalance().moved_bytes, 2 * memory->live_bytes());
  EXPECT_TRUE(row_is_intact(*memory, row));
  for (std::size_t at = 0; at < many; at += 10) EXPECT_TRUE(!row[at] || offset_of(row[at]) % 1_KiB == 0);
  detail::verify_bookkeeping(*memory);
}

TEST(ManyBlocks, ARebalanceThatWasLeftOffHidesNoLaterHole) {
  for (const std::size_t max_bytes : {unlimited, 1_MiB}) {
    const auto memory = make_allocator("host", "compacting:capacity=4MiB");
    std::vector<Handle> row(many);
    for (Handle& handle : row) handle = memory->make_handle(unit);
    const Handle rest = memory->make_handle(memory->available());
    std::ranges::sort(row, {}, offset_of);
    for (int step = 0; step < 8; ++step) ASSERT_FALSE(memory->rebalance({.max_bytes = 1_MiB}).complete);
    for (std::size_t at = 0; at < 2000; at += 2) row[at].reset();
    while (!memory->rebalance({.max_bytes = max_bytes}).complete) ASSERT_NE(max_bytes, unlimited);
    EXPECT_EQ(memory->stats().largest_free_bytes, 1000 * unit) << max_bytes;
  }
}

TEST(ManyBlocks, StepsOfARebalanceLoseNothingToFreesAndPinsBetweenThem) {
  const auto memory = make_allocator("host", "compacting");
  std::vector<Handle> row = many_handles(*memory);
  free_half(row);
  std::mt19937 random(3);
  for (int step = 0; step < 300; ++step) {
    const Pin pin = row[random() % many].pin();
    const void* const address = pin.get();
    memory->rebalance({.max_bytes = 8_KiB});
    EXPECT_EQ(pin.get(), address);
    for (int change = 0; change < 30; ++change) {
      const std::size_t at = random() % many;
      row[at] = row[at] ? Handle() : filled_handle(*memory, unit * (1 + random() % 8), at);
    }
  }
  EXPECT_TRUE(memory->rebalance().complete);
  EXPECT_TRUE(row_is_intact(*memory, row));
  detail::verify_bookkeeping(*memory);
}

TEST(ManyBlocks, PlansLoseNothingToAThreadThatFreesWhileTheyAreMade) {
  for (const char* const policy : {"compacting", "compacting:capacity=3500KiB", "tiered:capacity=2MiB"}) {
    const auto memory = make_allocator("host", policy);
    std::vector<Handle> row = many_handles(*memory);
    std::atomic<std::size_t> steps = 0;  // Relaxed, so that it hides no race from ThreadSanitizer.
    std::jthread freer([&](const std::stop_token& stop) {
      for (std::size_t at = 0; at < many; at += 2) {
        while (steps.load(std::memory_order_relaxed) < at / 100 && !stop.stop_requested())
          std::this_thread::yield();
        row[at].reset();
      }
    });
    std::vector<Handle> large;
    while (steps.fetch_add(1, std::memory_order_relaxed) < many / 100) {
      // The freer may be far behind, and then there is no room.
      if (memory->available() >= 4_KiB) large.push_back(memory->make_handle(4_KiB));
      memory->rebalance({.max_bytes = 4_KiB});
    }
    freer.join();
    EXPECT_TRUE(row_is_intact(*memory, row)) << policy;
    EXPECT_EQ(memory->stats().live_blocks, many / 2 + large.size()) << policy;
    detail::verify_bookkeeping(*memory);
  }
}

TEST(ManyBlocks, SpillingFromASampleKeepsWhatIsInUseAndTakesWhatIsCold) {
  const auto memory = make_allocator("host", "tiered:capacity=3500KiB");
  std::vector<Handle> row = many_handles(*memory);
  row[many - 1].hint(Hint::cold);
  std::vector<Handle> more;
  for (int turn = 0; turn < 200; ++turn) {
    more.push_back(memory->make_handle(4_KiB));
    EXPECT_TRUE(row[0].is_resident() || turn < 50) << turn;
    static_cast<void>(row[0].pin());
  }
  EXPECT_FALSE(row[many - 1].is_resident());
  EXPECT_LT(memory->stats().moved_bytes, memory->stats().spilled_bytes);
  memory->rebalance({.free_bytes = unlimited});
  EXPECT_EQ(memory->stats().nonresident_bytes, memory->live_bytes());
  EXPECT_TRUE(row_is_intact(*memory, row));
}

TEST(ManyBlocks, PagesAreFoundIdleInAHoleThatHadNoneAtTheLastLook) {
  constexpr std::size_t page = 2_MiB;
  const auto memory = make_allocator("sim:like=host", "paged:capacity=" + std::to_string(4000 * page));
  std::vector<Handle> row(4000);
  for (Handle& handle : row) handle = memory->make_handle(page);
  std::vector<Handle> large;
  for (const std::size_t first : {0U, 2U, 1U}) {
    for (std::size_t at = first; at < row.size(); at += 4) row[at].reset();
    for (int count = 0; count < 200; ++count) large.push_back(memory->make_handle(5 * page));
    EXPECT_EQ(memory->stats().largest_free_bytes, 0U);
  }
  EXPECT_EQ(memory->stats().remapped_bytes, 3000 * page);
  detail::verify_bookkeeping(*memory);
}

TEST(ManyBlocks, TheGuardRefusesAnOverlapWithAnyOfThem) {
  Script script;
  Registry registry;
  registry.add_policy(ScriptedPolicy::info("mine", script));
  const auto memory = registry.make_allocator(make_backend("host"), "mine");
  std::vector<Handle> row(many);
  for (Handle& handle : row) handle = memory->make_handle(unit);
  free_half(row);
  std::mt19937 random(4);
  for (int turn = 0; turn < 2000; ++turn) {
    const std::size_t at = random() % (many - 1);
    script.on_place = [&](Placement& place) { place.offset = at * unit; };
    const bool is_free = !row[at] && !row[at + 1];
    ASSERT_EQ(code_of([&] { return memory->make_handle(2 * unit); }),
              is_free ? std::nullopt : std::optional(ErrorCode::policy_failure));
  }
}

}  // namespace
}  // namespace berth::testing
