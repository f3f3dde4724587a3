#include "tests/pools/pools.hpp"
#include "tests/support/fake_device.hpp"

// Sleep and wake where pools have no pages, and Handles are spilled.

namespace berth::testing {
namespace {

class SleepWithNoPages : public ::testing::TestWithParam<std::tuple<const char*, const char*>> {
 protected:
  void SetUp() override {
    const auto [backend, policy] = GetParam();
    if (std::string_view(backend) != "fake") {
      BERTH_SKIP_WITHOUT(backend);
    }
    memory = make_allocator(
        std::string_view(backend) == "fake" ? std::make_shared<FakeDevice>() : make_backend(backend),
        std::string(policy) + ":capacity=16MiB");
    const PoolScope scope = memory->pool("weights");
    for (std::size_t seed = 0; seed < 3; ++seed) handles.push_back(filled_handle(*memory, 3_MiB, seed));
  }

  std::shared_ptr<AllocatorInterface> memory;
  std::vector<Handle> handles;
};

TEST_P(SleepWithNoPages, HandlesLeaveAllTheRoomAndComeBackWhole) {
  memory->sleep("weights");
  EXPECT_EQ(memory->stats().nonresident_bytes, 9_MiB);
  EXPECT_EQ(memory->pool_stats("weights").reserved_bytes, 0U);
  EXPECT_EQ(code_of([&] { return handles[0].pin(); }), ErrorCode::pool_asleep);
  handles[0].prefetch();
  handles[1].reset();
  Pin pin = memory->make_handle(12_MiB).pin();

  EXPECT_EQ(code_of([&] { return memory->wake(); }), ErrorCode::out_of_memory);
  EXPECT_EQ(memory->stats().nonresident_bytes, 6_MiB);
  pin.reset();
  memory->wake();
  EXPECT_EQ(memory->stats().nonresident_bytes, 0U);
  EXPECT_TRUE(row_is_intact(*memory, handles));
  for (const TierSnapshot& tier : memory->snapshot().tiers) EXPECT_EQ(tier.held_bytes, 0U);
}

TEST_P(SleepWithNoPages, WithoutKeepingTheyWakeAsZerosEvenIfTheyWereSpilledBefore) {
  memory->rebalance({.free_bytes = 1});
  memory->sleep("weights", {.keep = false});
  memory->wake();
  for (const Handle& handle : handles) EXPECT_TRUE(is_all(*memory, {handle.pin().get()}, 3_MiB, 0));
}

TEST_P(SleepWithNoPages, ARawBlockOrAFullTierIsRefusedAndChangesNothing) {
  EXPECT_EQ(code_of([&] { return memory->sleep("weights", {.tiers = "host@7MiB"}); }),
            ErrorCode::out_of_memory);
  const FilledBlocks raw(*memory, "weights", {100});
  const Failure failure = failure_of([&] { return memory->sleep("weights"); });
  EXPECT_EQ(failure.code, ErrorCode::unsupported);
  EXPECT_THAT(failure.message, AllOf(HasSubstr("has no pages"), HasSubstr("bind or free the block")));
  EXPECT_EQ(memory->stats().nonresident_bytes, 0U);
  EXPECT_TRUE(raw.are_intact() && row_is_intact(*memory, handles));
}

INSTANTIATE_TEST_SUITE_P(All, SleepWithNoPages,
                         ::testing::Combine(::testing::Values("opencl", "fake", "cuda:kind=managed"),
                                            ::testing::Values("caching", "arena", "compacting", "tiered")),
                         [](const auto& test) {
                           return identifier(std::string(std::get<1>(test.param)) + "_on_" +
                                             std::get<0>(test.param));
                         });

}  // namespace
}  // namespace berth::testing
