#include <berth/copy.hpp>
#include <berth/handle_reference.hpp>
#include <berth/pin_all.hpp>

#include "tests/pools/pools.hpp"

// Sleep and wake where there are pages.

namespace berth::testing {
namespace {

class Sleep : public OnPages {
 protected:
  [[nodiscard]] std::size_t held_in_tiers() const {
    std::size_t bytes = 0;
    for (const TierSnapshot& tier : memory->snapshot().tiers) bytes += tier.held_bytes;
    return bytes;
  }
  [[nodiscard]] bool is_asleep(const char* pool) const { return memory->pool_stats(pool).asleep; }
};

TEST_P(Sleep, AllMemoryGoesAndEveryBlockWakesWhereItWasThroughAnyTier) {
  for (const char* const policy : {"paged", "caching", "compacting", "tiered", "paged:check=on"}) {
    make(policy);
    const FilledBlocks blocks(*memory, "weights");
    const Handle handle = memory->make_handle(1_MiB, {.pool = "weights"});
    void* const address = *handle;
    fill(*memory, address, 1_MiB, 9);
    const Stats awake = memory->stats();
    const std::size_t own = memory->pool_stats("weights").reserved_bytes;
    for (const char* const tiers : {"", "pinned", "lz4", "zstd", "file", "host@1MiB+file"}) {
      SCOPED_TRACE(std::string(policy) + " to " + tiers);
      EXPECT_EQ(memory->sleep("weights", {.tiers = tiers}), own);
      EXPECT_EQ(reserved(), awake.reserved_bytes - own);
      EXPECT_EQ(memory->stats().nonresident_bytes, awake.live_bytes);
      EXPECT_FALSE(handle.is_resident());
      EXPECT_EQ(memory->wake("weights"), own);
      EXPECT_EQ(*handle, address);
      EXPECT_TRUE(blocks.are_intact() && holds(*memory, handle, 9));
      EXPECT_EQ(held_in_tiers(), 0U);
    }
    EXPECT_EQ(memory->stats().restored_bytes, 6 * awake.live_bytes);
  }
}

TEST_P(Sleep, WithoutKeepingNothingIsSavedAndTheBlocksWakeAsZeros) {
  make();
  const FilledBlocks blocks(*memory, "cache");
  memory->sleep("cache", {.keep = false});
  EXPECT_EQ(reserved() + memory->stats().spilled_bytes + held_in_tiers(), 0U);
  memory->wake();
  EXPECT_TRUE(blocks.are_zeros());
}

TEST_P(Sleep, OnlyTheLiveBytesAreSaved) {
  make();
  FilledBlocks blocks(*memory, "weights", {4_MiB, 16_MiB, 4_MiB});
  blocks.free(1);
  memory->sleep();
  EXPECT_EQ(held_in_tiers(), 8_MiB);
  EXPECT_EQ(memory->wake(), 8_MiB);
  EXPECT_TRUE(blocks.are_intact());
}

TEST_P(Sleep, ABlockMayBeFreedMeanwhileAndThenTakesNoRoomInTheTierOrAtTheWake) {
  make();
  FilledBlocks blocks(*memory, "weights", {6_MiB, 6_MiB, 100, 100, 100});
  Handle handle = memory->make_handle(6_MiB, {.pool = "weights"});
  Handle unbound = memory->make_handle(6_MiB, {.pool = "weights", .reserve = 1_GiB});
  memory->sleep();
  blocks.free(0);
  blocks.free(3);
  handle.reset();
  memory->unbind_and_deallocate(unbound);
  EXPECT_EQ(memory->stats().nonresident_bytes, 6_MiB + 200);
  EXPECT_LT(held_in_tiers(), 7_MiB);
  EXPECT_EQ(memory->wake(), 8_MiB);
  EXPECT_TRUE(blocks.are_intact());
}

TEST_P(Sleep, PagesMayGoFromBetweenTwoSmallBlocksMeanwhile) {
  make();
  FilledBlocks blocks(*memory, "weights", {4_MiB + 512_KiB, 1536_KiB, 2_MiB, 256_KiB, 256_KiB, 2_MiB});
  memory->sleep();
  for (const std::size_t index : {2U, 4U}) blocks.free(index);
  memory->wake();
  EXPECT_TRUE(blocks.are_intact());
}

TEST_P(Sleep, SleepingTwiceAndWakingWhatIsAwakeDoNothing) {
  make();
  EXPECT_EQ(memory->sleep() + memory->wake(), 0U);
  const FilledBlocks blocks(*memory, "weights");
  EXPECT_EQ(memory->wake("weights"), 0U);
  EXPECT_NE(memory->sleep({"weights", "weights"}), 0U);
  EXPECT_EQ(memory->sleep("weights", {.keep = false}), 0U);
  memory->wake();
  EXPECT_EQ(memory->wake(), 0U);
  EXPECT_TRUE(blocks.are_intact());
}

TEST_P(Sleep, TheAllocatorMayEndMeanwhile) {
  make();
  const std::weak_ptr<Backend> backend = memory->backend();
  static_cast<void>(memory->allocate(3_MiB, {.pool = "weights"}));
  Handle handle = memory->make_handle(3_MiB, {.pool = "weights"});
  memory->sleep();
  memory.reset();
  handle.reset();
  EXPECT_THAT(errors->take(), ElementsAre(ErrorCode::leak));
  EXPECT_TRUE(backend.expired());
}

TEST_P(Sleep, TheWeightsWakeFirstAndTheCacheRefusesEveryUseUntilItsOwnWake) {
  make();
  const FilledBlocks weights(*memory, "weights");
  const FilledBlocks cache(*memory, "cache");
  Handle handle = memory->make_handle(100, {.pool = "cache"});
  memory->sleep();
  memory->wake("weights");
  EXPECT_TRUE(weights.are_intact());
  memory->make_handle(100, {.pool = "weights"}).reset();

  const PoolScope scope = memory->pool("cache");
  EXPECT_EQ(failure_of([&] { return memory->allocate(1); }).message,
            "the pool 'cache' is asleep: wake it first");
  Handle empty;
  char byte = 0;
  const std::vector<std::function<void()>> uses{
      [&] { memory->make_handle(1, {.reserve = 2}).reset(); },
      [&] { static_cast<void>(memory->reallocate(cache[1], 1)); },
      [&] { static_cast<void>(memory->try_resize(cache[1], 1)); },
      [&] { memory->bind(cache[1], empty); },
      [&] { static_cast<void>(memory->unbind(handle)); },
      [&] { handle.pin().reset(); },
      [&] { handle.try_pin(Stream()).reset(); },
      [&] { HandleReference(handle).pin().reset(); },
      [&] { pin_all({handle}).clear(); },
      [&] { copy(&byte, Span<char>(*memory, cache[1]), 1).wait(); }};
  for (const std::function<void()>& use : uses) EXPECT_EQ(code_of(use), ErrorCode::pool_asleep);
  EXPECT_EQ(memory->try_allocate(1), nullptr);
  EXPECT_THAT(errors->take(), ElementsAre(ErrorCode::pool_asleep));
  memory->wake("cache");
  EXPECT_TRUE(cache.are_intact());
}

TEST_P(Sleep, APinKeepsAllThePoolsAwake) {
  make();
  const FilledBlocks weights(*memory, "weights");
  const Handle handle = memory->make_handle(100, {.pool = "cache"});
  Pin pin = handle.pin();
  EXPECT_EQ(code_of([&] { return memory->sleep(); }), ErrorCode::block_pinned);
  EXPECT_TRUE(weights.are_intact());
  pin.reset();
  EXPECT_NE(memory->sleep(), 0U);
}

TEST_P(Sleep, ATierThatFillsHalfwayLeavesEveryPoolAwakeAndARetryWorks) {
  make();
  const FilledBlocks weights(*memory, "weights");
  const FilledBlocks cache(*memory, "cache");
  const Stats before = memory->stats();
  const Failure failure = failure_of([&] { return memory->sleep({}, {.tiers = "host@12MiB"}); });
  EXPECT_EQ(failure.code, ErrorCode::out_of_memory);
  EXPECT_THAT(failure.message, HasSubstr("the tier 'host' is full at its limit of 12.00 MiB"));
  EXPECT_EQ(memory->stats().reserved_bytes, before.reserved_bytes);
  EXPECT_THAT(memory->snapshot().tiers, IsEmpty());
  EXPECT_TRUE(!is_asleep("weights") && weights.are_intact() && cache.are_intact());
  EXPECT_EQ(code_of([&] { return memory->sleep({}, {.tiers = "flie"}); }), ErrorCode::invalid_spec);

  memory->sleep({}, {.tiers = "host@12MiB+file"});
  memory->wake();
  EXPECT_TRUE(weights.are_intact() && cache.are_intact());
}

TEST_P(Sleep, AWakeThatFindsNoMemoryLeavesEveryPoolAsleepAndARetryWorks) {
  make("paged:capacity=24MiB");
  const FilledBlocks weights(*memory, "weights", {6_MiB, 4_MiB});
  const FilledBlocks cache(*memory, "cache", {10_MiB});
  memory->sleep();
  Handle other = memory->make_handle(10_MiB);
  const Failure failure = failure_of([&] { return memory->wake(); });
  EXPECT_EQ(failure.code, ErrorCode::out_of_memory);
  EXPECT_THAT(failure.message, HasSubstr("waking 2 pools takes 20.00 MiB"));
  EXPECT_TRUE(is_asleep("weights") && is_asleep("cache"));
  EXPECT_EQ(reserved(), 10_MiB);
  other.reset();  // Its pages are idle now, and the wake takes them.
  memory->wake();
  EXPECT_TRUE(weights.are_intact() && cache.are_intact());
}

TEST_P(Sleep, ThePressureCallbackMayPutOnePoolToSleepToWakeAnother) {
  make("paged:capacity=16MiB");
  const FilledBlocks first(*memory, "first");
  memory->sleep("first");
  const FilledBlocks second(*memory, "second");
  memory->set_pressure_callback([&](const Pressure&) { return memory->sleep("second") != 0; });
  memory->wake("first");
  EXPECT_TRUE(first.are_intact() && is_asleep("second"));
  memory->set_pressure_callback([&](const Pressure&) { return memory->sleep("first") != 0; });
  EXPECT_EQ(code_of([&] { return memory->allocate(8_MiB, {.pool = "first"}); }), ErrorCode::pool_asleep);
  memory->set_pressure_callback(nullptr);
}

TEST_P(Sleep, KeptSpaceHoldsNoCopyAndEverySleepCopiesAgain) {
  make();
  const FilledBlocks blocks(*memory, "weights", {4_MiB});
  memory->sleep();
  memory->wake({}, {.keep_space = true});
  ASSERT_EQ(memory->snapshot().tiers.size(), 1U);
  EXPECT_EQ(held_in_tiers(), 0U);
  fill(*memory, blocks[0], 4_MiB, 77);
  memory->sleep();
  memory->wake({}, {.keep_space = true});
  EXPECT_TRUE(holds(*memory, blocks[0], 4_MiB, 77));
  memory->trim();
  EXPECT_THAT(memory->snapshot().tiers, IsEmpty());
}

TEST_P(Sleep, ObserversHearOfItAsOfASpill) {
  struct Moves final : Observer {
    void on_move(const BlockEvent& event) override { heard.emplace_back(event.old_address, event.address); }
    std::vector<std::pair<void*, void*>> heard;
  };
  make();
  const auto moves = std::make_shared<Moves>();
  memory->add_observer(moves);
  const FilledBlocks blocks(*memory, "weights", {100});
  memory->sleep();
  memory->wake();
  EXPECT_THAT(moves->heard,
              ElementsAre(::testing::Pair(blocks[0], nullptr), ::testing::Pair(nullptr, blocks[0])));
}

INSTANTIATE_TEST_SUITE_P(All, Sleep, backends_with_pages, name_of_backend);

TEST(SleepOnAFullDevice, AWakeThatGetsOnlySomePagesGivesThemBack) {
  for (const char* const spec : {"sim:memory=24MiB", "sim:memory=24MiB,like=cuda"}) {
    const std::shared_ptr<Backend> device = make_backend(spec);
    const auto memory = make_allocator(device, "paged");
    const FilledBlocks weights(*memory, "weights", {10_MiB});
    const FilledBlocks cache(*memory, "cache", {10_MiB});
    memory->sleep();
    void* const another_programs = device->allocate(10_MiB, 1);
    EXPECT_THAT(failure_of([&] { return memory->wake(); }).message, HasSubstr("The backend has no more"));
    EXPECT_EQ(memory->stats().reserved_bytes, 0U);
    device->deallocate(another_programs, 10_MiB, {});
    EXPECT_EQ(memory->wake(), 20_MiB);
  }
}

}  // namespace
}  // namespace berth::testing
