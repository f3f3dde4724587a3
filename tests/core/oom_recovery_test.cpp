#include <random>

#include "tests/support/helpers.hpp"
#include "tests/support/hooked_backend.hpp"

namespace berth::testing {
namespace {

std::string why_not(AllocatorInterface& memory, std::size_t bytes) {
  return failure_of([&] { return memory.make_handle(bytes); }).message;
}

/// Fills a capacity of 8 MiB with blocks of 1 MiB, and frees every other one.
std::vector<Handle> fragment(AllocatorInterface& memory) {
  std::vector<Handle> row = row_of_handles(memory, 8, 1_MiB);
  for (std::size_t i = 0; i < row.size(); i += 2) row[i].reset();
  return row;
}

TEST(OomRecovery, ReleasesOnlyAsMuchAsTheCapacityLacks) {
  const auto memory = make_allocator("sim", "caching:capacity=1000MiB");
  static_cast<void>(row_of_handles(*memory, 10, 100_MiB));
  const Handle large = memory->make_handle(150_MiB);
  EXPECT_EQ(memory->stats().reserved_bytes, 950_MiB);
}

TEST(OomRecovery, ReleasesOnlyAsMuchAsTheBackendLacks) {
  const auto memory = make_allocator("sim:memory=1000MiB", "caching");
  static_cast<void>(row_of_handles(*memory, 10, 100_MiB));
  const Handle large = memory->make_handle(150_MiB);
  EXPECT_EQ(memory->stats().reserved_bytes, 950_MiB);
}

TEST(OomRecovery, EndsWhenAFailingGrowTakesBackWhatWasReleased) {
  struct Greedy final : Policy {
    explicit Greedy(SegmentSource& given) : source(given) {}
    std::optional<Placement> place(const Request& /*request*/) override { return std::nullopt; }
    void release(const Placement& /*placement*/) override {}
    std::optional<Placement> grow(const Request& /*request*/) override {
      if (++grows > 100) throw std::logic_error("it goes on for ever");
      if (!idle) idle = source.acquire(1_MiB);
      return std::nullopt;
    }
    void trim(std::size_t /*bytes*/) override {
      if (idle) source.release(std::exchange(idle, std::nullopt)->id);
    }

    SegmentSource& source;
    std::optional<Segment> idle;
    int grows = 0;
  };
  Registry registry;
  registry.add_policy({.name = "greedy", .make = make_policy<Greedy>});
  const auto memory = registry.make_allocator(make_backend("sim"), "greedy");
  EXPECT_EQ(code_of([&] { return memory->allocate(1); }), ErrorCode::out_of_memory);
  EXPECT_EQ(memory->stats().reserved_bytes, 0U);
}

TEST(OomRecovery, RebalancesBeforeItCallsBack) {
  const auto memory = make_allocator("host", "compacting:capacity=8MiB");
  const std::vector<Handle> row = fragment(*memory);
  int calls = 0;
  memory->set_pressure_callback([&](const Pressure&) { return ++calls < 0; });
  const Handle large = memory->make_handle(4_MiB);
  EXPECT_EQ(calls, 0);
  EXPECT_EQ(memory->try_allocate(1), nullptr);
  EXPECT_EQ(calls, 1);
}

TEST(OomRecovery, ACallbackCanHelpByUnpinning) {
  const auto memory = make_allocator("host", "compacting:capacity=8MiB");
  const std::vector<Handle> row = fragment(*memory);
  std::vector<Pin> pins;
  pins.reserve(row.size());
  for (const Handle& handle : row) pins.push_back(handle.pin());
  memory->set_pressure_callback([&](const Pressure&) {
    pins.clear();
    return true;
  });
  EXPECT_TRUE(memory->make_handle(4_MiB));
  EXPECT_TRUE(row_is_intact(*memory, row));
}

TEST(OomRecovery, ACallbackThatLiesOrThrowsEndsTheRequestAndNothingElse) {
  const auto memory = make_allocator("host", "arena:capacity=1MiB");
  ErrorLog errors(*memory);
  memory->set_pressure_callback([&](const Pressure&) { return static_cast<bool>(memory->make_handle(64)); });
  EXPECT_EQ(memory->try_allocate(2_MiB), nullptr);
  memory->set_pressure_callback([](const Pressure&) -> bool { throw std::logic_error("mine"); });
  EXPECT_THROW(static_cast<void>(memory->allocate(2_MiB)), std::logic_error);
  EXPECT_EQ(memory->try_allocate(2_MiB), nullptr);
  EXPECT_EQ(errors.take().size(), 1U);
  EXPECT_TRUE(memory->make_handle(1_MiB));
}

TEST(OomRecovery, ACallbackThatOwnsHandlesDoesNotKeepTheAllocatorAlive) {
  const auto backend = std::make_shared<HookedBackend>();
  auto memory = make_allocator(backend, "caching");
  memory->set_pressure_callback(
      [cache = std::make_shared<Handle>(memory->make_handle(100))](const Pressure&) { return !*cache; });
  memory.reset();
  EXPECT_EQ(backend->held_bytes, 0U);
}

TEST(OutOfMemoryMessage, TheCapacityThatItNamesGetsTheSameProgramPastThatRequest) {
  // The step that fails first, and why.
  const auto run = [](const std::string& spec, std::size_t largest, unsigned seed) {
    const auto memory = make_allocator("sim:like=host", spec);
    std::mt19937 random(seed);
    std::vector<Handle> held(8);
    for (int step = 0;; ++step) {
      Handle& slot = step % 3 == 0 ? held.emplace_back() : held[random() % held.size()];
      slot.reset();
      const std::size_t bytes = 1 + random() % (largest >> random() % 8);
      const Failure failure = failure_of([&] { return !!(slot = memory->make_handle(bytes)); });
      if (failure.code) return std::pair(step, failure.message);
    }
  };
  for (const std::string policy : {"paged", "caching", "arena", "compacting", "direct"}) {
    for (unsigned seed = 0; seed < 60; ++seed) {
      const std::size_t capacity = std::array{3_MiB, 50_MiB, 1_GiB}[seed % 3];
      const auto [step, message] = run(policy + ":capacity=" + std::to_string(capacity), capacity / 4, seed);
      const std::size_t at = message.find("capacity=");
      ASSERT_NE(at, std::string::npos) << message;
      const std::string advised = policy + ":" + message.substr(at, message.size() - at - 1);
      EXPECT_GT(run(advised, capacity / 4, seed).first, step) << advised << " " << seed << ": " << message;
    }
  }
}

TEST(OutOfMemoryMessage, SaysWhatIsThereAndWhatWouldHelp) {
  const auto compacting = make_allocator("host", "compacting:capacity=8MiB");
  const std::vector<Handle> row = fragment(*compacting);
  const std::array pins{row[1].pin(), row[3].pin(), row[5].pin()};
  EXPECT_EQ(
      why_not(*compacting, 4_MiB),
      "out of memory: asked for 4.00 MiB with 4.00 MiB live (3.00 MiB pinned) and 8.00 MiB reserved of a "
      "capacity of 8.00 MiB; the largest hole is 1.00 MiB. Blocks that cannot move split the free bytes: "
      "drop pins, or raise the capacity, as in capacity=14MiB.");
  EXPECT_THAT(why_not(*compacting, 5_MiB),
              HasSubstr("The bytes are not there: free 1.00 MiB or more, or raise the capacity"));

  const auto arena = make_allocator("host", "arena:capacity=8MiB");
  const std::vector<Handle> in_arena = fragment(*arena);
  EXPECT_THAT(why_not(*arena, 2_MiB), HasSubstr("use Handles with the 'compacting' policy"));

  const auto manual = make_allocator("host", "compacting:capacity=8MiB,auto_rebalance=off");
  const std::vector<Handle> in_manual = fragment(*manual);
  EXPECT_THAT(why_not(*manual, 2_MiB), HasSubstr("call rebalance"));

  const auto backend = std::make_shared<HookedBackend>();
  backend->allows_segment = [](std::size_t) { return false; };
  EXPECT_THAT(why_not(*make_allocator(backend, "caching"), 1), HasSubstr("The backend has no more"));
}

TEST(OutOfMemoryType, IsABadAllocAndNoError) {
  static_assert(std::is_base_of_v<std::bad_alloc, OutOfMemory> && !std::is_base_of_v<Error, OutOfMemory>);
  EXPECT_THROW(static_cast<void>(make_allocator("host", "arena:capacity=64")->allocate(65)), std::exception);
}

TEST(OomRecovery, WaitsForABlockThatTheLibraryItselfHoldsStill) {
  /// Stops a new block on its way to its Handle.
  struct Slow : ForwardingAllocator {
    using ForwardingAllocator::ForwardingAllocator;
    std::function<void()> before_bind;
    void do_bind(void* pointer, Handle& handle) override {
      before_bind();
      ForwardingAllocator::do_bind(pointer, handle);
    }
  };
  for (const bool is_wrapped : {true, false}) {
    const auto backend = std::make_shared<HookedBackend>();
    const auto memory = make_allocator(backend, "compacting:capacity=5MiB");
    std::vector<Handle> row = row_of_handles(*memory, 5, 1_MiB);
    row[2].reset();

    std::future<Handle> large;
    Slow slow(memory);
    (is_wrapped ? slow.before_bind : backend->before_fill) = [&] {
      row.clear();  // The new block now stands in the middle, and cannot move yet.
      large = std::async(std::launch::async, [&] { return memory->make_handle(4_MiB); });
      large.wait_for(std::chrono::milliseconds(20));
    };
    const Handle middle = is_wrapped ? slow.make_handle(1_MiB) : memory->make_handle(1_MiB, {.zeroed = true});
    EXPECT_TRUE(large.get());
  }
}

}  // namespace
}  // namespace berth::testing
