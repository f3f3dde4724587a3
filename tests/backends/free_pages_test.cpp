#include <csignal>
#include <cstring>
#include <random>

#include "tests/support/helpers.hpp"
#include "tests/support/in_child.hpp"
#include "tests/support/process_figures.hpp"

// The pages of the host that go back to the system while their segment stays.

namespace berth::testing {
namespace {

constexpr std::array keeping_policies{
    "paged",      "paged:page=64KiB",      "caching", "arena:capacity=64MiB",
    "compacting", "tiered:capacity=64MiB", "planned", "arena:capacity=64MiB,mode=bump"};

/// Touched raw blocks, of which every tenth is still live.
class Survivors {
 public:
  explicit Survivors(AllocatorInterface& memory, std::size_t count = 100, std::size_t bytes = 200'000)
      : memory_(memory), bytes_(bytes) {
    for (std::size_t i = 0; i < count; ++i) {
      (i % 10 == 0 ? live_ : freed_).push_back(memory.allocate(bytes));
      std::memset((i % 10 == 0 ? live_ : freed_).back(), 7, bytes);
    }
    for (void* const block : freed_) memory.deallocate(block);
  }
  Survivors(const Survivors&) = delete;
  Survivors& operator=(const Survivors&) = delete;
  ~Survivors() {
    EXPECT_TRUE(are_intact());
    for (void* const block : live_) memory_.deallocate(block);
  }

  [[nodiscard]] std::size_t idle_bytes() const {
    std::size_t total = 0;
    for (void* const block : freed_) total += resident_bytes(block, bytes_);
    return total;
  }
  [[nodiscard]] bool are_intact() const {
    const std::vector<char> sevens(bytes_, 7);
    return std::ranges::all_of(live_,
                               [&](void* block) { return std::memcmp(block, sevens.data(), bytes_) == 0; });
  }

 private:
  AllocatorInterface& memory_;
  std::size_t bytes_;
  std::vector<void*> live_;
  std::vector<void*> freed_;
};

std::vector<std::filesystem::path> timer_threads() {
  std::vector<std::filesystem::path> timers;
  for (const std::filesystem::path& task : std::filesystem::directory_iterator("/proc/self/task")) {
    if (status_of("Name:", task) == "berth-timer") timers.push_back(task);
  }
  return timers;
}

TEST(Trim, GivesBackEveryFreePageBetweenLiveBlocks) {
  for (const char* spec : keeping_policies) {
    const auto memory = make_allocator("host", spec);
    const Survivors survivors(*memory);
    ASSERT_GT(survivors.idle_bytes(), 16_MiB) << spec;
    memory->trim();
    EXPECT_EQ(survivors.idle_bytes(), 0U) << spec;
    EXPECT_TRUE(row_is_intact(*memory, row_of_handles(*memory, 8, 3_MiB))) << spec;
  }
}

TEST(Trim, KeepsAsManyAsItIsTold) {
  const auto memory = make_allocator("host", "arena:capacity=20000000");
  const Survivors survivors(*memory);
  memory->trim({.keep_bytes = 10'000'000});
  EXPECT_THAT(survivors.idle_bytes(), AllOf(::testing::Gt(7'500'000U), ::testing::Le(8'000'000U)));
}

TEST(Trim, LeavesACallersMemoryAndTheCheckersPatternsAlone) {
  std::vector<std::byte> own(24_MiB);
  for (const auto& memory : {make_allocator(make_backend(Region{own.data(), own.size()}), "arena"),
                             make_allocator("host", "arena:capacity=24MiB,check=on")}) {
    ErrorLog errors(*memory);
    const Survivors survivors(*memory);
    const std::size_t before = survivors.idle_bytes();
    memory->trim();
    memory->trim();
    EXPECT_EQ(survivors.idle_bytes(), before);
    EXPECT_THAT(errors.take(), IsEmpty());
  }
}

TEST(Trim, SparesTheDestinationOfAMoveThatIsUnderWay) {
  const auto memory = make_allocator("host", "compacting:capacity=24MiB");
  const std::jthread trimmer([&](const std::stop_token& stop) {
    while (!stop.stop_requested()) {
      memory->trim();
      std::this_thread::sleep_for(std::chrono::microseconds(200));
    }
  });
  for (int round = 0; round < 4; ++round) {
    std::vector<Handle> row = row_of_handles(*memory, 4, 6_MiB);
    row[0].reset();
    row[2].reset();
    ASSERT_EQ(memory->rebalance().moved_blocks, 2U);
    ASSERT_TRUE(row_is_intact(*memory, row));
  }
}

TEST(Fork, AChildDropsTheIdlePagesAndCanStillUseThem) {
  for (const char* spec : keeping_policies) {
    const auto memory = make_allocator("host", spec);
    const Survivors survivors(*memory);
    EXPECT_TRUE(in_child([&] {
      const bool has_dropped = survivors.idle_bytes() == 0;
      const std::vector<Handle> row = row_of_handles(*memory, 20, 200'000);
      return has_dropped && survivors.are_intact() && in_child([&] { return !!row_is_intact(*memory, row); });
    })) << spec;
    EXPECT_GT(survivors.idle_bytes(), 16_MiB) << spec;
  }
}

TEST(IdlePages, GoBackWithNoFurtherCallAndThenTheThreadEnds) {
  for (const char* spec : keeping_policies) {
    const auto memory = make_allocator("host:idle_ms=5", spec);
    const Survivors survivors(*memory);
    EXPECT_TRUE(comes_true([&] { return survivors.idle_bytes() == 0 && timer_threads().empty(); })) << spec;
  }
}

TEST(IdlePages, GoBackBesideSmallRequestsThatNeverStop) {
  const auto memory = make_allocator("host:idle_ms=5", "arena:capacity=64MiB");
  const Handle busy_corner = memory->make_handle(64_KiB);
  void* const burst = memory->allocate(32_MiB);
  std::memset(burst, 1, 32_MiB);
  memory->deallocate(burst);
  EXPECT_TRUE(comes_true([&] {
    memory->make_handle(100_KiB).reset();
    return resident_bytes(burst, 32_MiB) <= 4_MiB;
  }));
}

TEST(IdlePages, ThoseOfABusyLoopStay) {
  constexpr auto period = std::chrono::milliseconds(50);
  const auto memory = make_allocator("host:idle_ms=50", "paged");
  void* const unused = memory->allocate(2_MiB);
  void* const fence = memory->allocate(2_MiB);
  void* block = memory->allocate(8_MiB);
  std::memset(unused, 1, 2_MiB);
  std::memset(block, 1, 8_MiB);
  memory->deallocate(unused);
  EXPECT_TRUE(comes_true([&] {
    const auto start = std::chrono::steady_clock::now();
    memory->deallocate(block);
    std::this_thread::sleep_for(period / 10);
    block = memory->allocate(8_MiB);
    const bool was_held_up = std::chrono::steady_clock::now() - start >= period;
    EXPECT_TRUE(was_held_up || resident_bytes(block, 8_MiB) == 8_MiB);
    if (was_held_up) std::memset(block, 1, 8_MiB);
    return resident_bytes(unused, 2_MiB) == 0;
  }));
  memory->deallocate(block);
  memory->deallocate(fence);
}

TEST(IdlePages, OneThreadServesAllAndBlocksSignalsAndNoneStartsUnasked) {
  const std::string threads = status_of("Threads:");
  for (const char* backend : {"host", "host:idle_ms=never"}) {
    const auto memory = make_allocator(backend, "paged");
    memory->make_handle(1_MiB).reset();
    EXPECT_EQ(status_of("Threads:"), threads);
  }
  {
    const std::array both{make_allocator("host:idle_ms=999999", "paged"),
                          make_allocator("host:idle_ms=999999", "caching")};
    for (const auto& memory : both) memory->make_handle(1_MiB).reset();
    ASSERT_TRUE(comes_true([] { return timer_threads().size() == 1; }));
    const std::uint64_t blocked = std::stoull(status_of("SigBlk:", timer_threads().front()), nullptr, 16);
    for (const int signal : {SIGINT, SIGTERM, SIGCHLD, SIGALRM, SIGUSR1})
      EXPECT_NE(blocked >> (signal - 1) & 1U, 0U);
  }
  EXPECT_TRUE(comes_true([] { return timer_threads().empty(); }));
  for (const char* backend : {"host:idle_ms=0", "host:idle_ms=soon", "host:idle_ms=-1"})
    EXPECT_THAT(failure_of([&] { return make_backend(backend); }).message, HasSubstr("'idle_ms'"));
}

TEST(IdlePages, GoBackOnBothSidesOfAForkAndAProcessMayExitMeanwhile) {
  if (is_sanitized) GTEST_SKIP() << "a sanitizer's own locks may be held by the timer";
  const auto memory = make_allocator("host:idle_ms=2", "caching");
  for (int round = 0; round < 10; ++round) {
    const Survivors parents(*memory, 20);
    std::this_thread::sleep_for(std::chrono::microseconds(500 * round));
    EXPECT_TRUE(in_child([&] {
      const Survivors childs(*memory, 20);
      if (round % 2 == 0) std::exit(0);  // NOLINT(concurrency-mt-unsafe): that is the test.
      return comes_true([&] { return childs.idle_bytes() == 0; });
    }));
    EXPECT_TRUE(comes_true([&] { return parents.idle_bytes() == 0; }));
  }
}

TEST(IdlePages, ChangeNoOffsetAndNoFigureAndLoseNoByte) {
  for (const char* spec : {"paged", "caching", "compacting:capacity=48MiB"}) {
    const auto run = [&](const char* backend) {
      const auto memory = make_allocator(backend, spec);
      std::mt19937 random(1);
      std::vector<Handle> row(16);
      std::vector<std::size_t> offsets;
      for (int step = 0; step < 200; ++step) {
        const std::size_t slot = random() % row.size();
        EXPECT_TRUE(holds(*memory, row[slot], slot));
        row[slot].reset();
        if (step % 10 == 0) std::this_thread::sleep_for(std::chrono::milliseconds(3));
        if (step % 50 == 0) memory->rebalance();
        offsets.push_back(
            offset_of(row[slot] = filled_handle(*memory, 1 + random() % (2_MiB >> random() % 9), slot)));
      }
      return std::tuple(offsets, memory->stats().reserved_bytes, memory->stats().backend_calls);
    };
    EXPECT_EQ(run("host:idle_ms=1"), run("host")) << spec;
  }
}

TEST(HugePages, AreAskedForUnderLargeBlocksAloneAndNotAgainAfterATrim) {
  if (!std::filesystem::exists("/sys/kernel/mm/transparent_hugepage")) GTEST_SKIP() << "this kernel has none";
  for (const char* spec : {"paged", "caching", "arena:capacity=64MiB"}) {
    const auto memory = make_allocator("host", spec);
    Handle large = memory->make_handle(32_MiB);
    EXPECT_TRUE(asks_for_huge_pages(*large)) << spec;
    large.reset();
    const Handle small = memory->make_handle(1_MiB);
    memory->trim();
    EXPECT_FALSE(asks_for_huge_pages(*small)) << spec;

    std::vector<Handle> sparse;
    for (const std::size_t bytes : {256_KiB, 1_MiB, 3_MiB, 3_MiB, 3_MiB}) {
      *static_cast<char*>(*sparse.emplace_back(memory->make_handle(bytes, {.zeroed = true}))) = 1;
      EXPECT_LE(resident_bytes(*sparse.back(), bytes), system_page) << spec;
    }
    EXPECT_TRUE(asks_for_huge_pages(*make_allocator("host:huge_pages=on", spec)->make_handle(1_MiB))) << spec;
    EXPECT_FALSE(asks_for_huge_pages(*make_allocator("host:huge_pages=off", spec)->make_handle(32_MiB)))
        << spec;
  }
}

TEST(Reallocate, ALargeBlockOnTheHostTakesItsPagesAlong) {
  for (const char* spec : {"caching", "paged", "direct", "arena:capacity=128MiB"}) {
    const auto memory = make_allocator("host:huge_pages=off", spec);
    std::vector<Handle> in_the_way;
    std::size_t bytes = 8_MiB;
    auto* block = static_cast<char*>(memory->allocate(bytes));
    fill(*memory, block, 100'000, 5);
    for (char step = 1; step < 6; ++step, bytes += 2_MiB) {
      block[bytes - 1] = step;
      in_the_way.push_back(memory->make_handle(1_MiB));
      block = static_cast<char*>(memory->reallocate(block, bytes + 2_MiB, {.zeroed = true}));
      // A copy would have touched them all.
      EXPECT_LT(resident_bytes(block, bytes), 1_MiB) << spec;
    }
    EXPECT_TRUE(holds(*memory, block, 100'000, 5)) << spec;
    for (std::size_t step = 1; step < 6; ++step) EXPECT_EQ(block[6_MiB + step * 2_MiB - 1], step) << spec;
    memory->deallocate(block);
  }
}

TEST(Reallocate, KeepsEveryByteAtAnyOffsetAndSize) {
  for (const char* spec : {"caching", "paged", "arena:capacity=96MiB"}) {
    const auto memory = make_allocator("host", spec);
    std::mt19937 random(1);
    std::vector<Handle> in_the_way;
    in_the_way.push_back(memory->make_handle(200'000));
    std::size_t bytes = 4_MiB + 5;
    void* block = memory->allocate(bytes);
    for (std::uint64_t step = 0; step < 6; ++step) {
      fill(*memory, block, bytes, step);
      in_the_way.push_back(memory->make_handle(step % 2 == 0 ? 1_MiB : 1_MiB + 64));
      const std::size_t before = std::exchange(bytes, bytes + 1_MiB + random() % 1_MiB);
      block = memory->reallocate(block, bytes);
      ASSERT_TRUE(holds(*memory, block, before, step)) << spec;
    }
    memory->deallocate(block);
  }
}

}  // namespace
}  // namespace berth::testing
