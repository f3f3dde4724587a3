#include <random>

#include "tests/cuda/cuda_fixture.hpp"

namespace berth::testing {
namespace {

/// Blocks of these sizes, in this order and each with its own pattern, of which every `stride`th is freed.
std::vector<Handle> fragmented(AllocatorInterface& memory, const std::vector<std::size_t>& sizes,
                               std::size_t stride) {
  std::vector<Handle> row;
  row.reserve(sizes.size());
  for (const std::size_t size : sizes) row.push_back(memory.make_handle(size));
  memory.rebalance();
  std::sort(row.begin(), row.end(),
            [](const Handle& one, const Handle& other) { return offset_of(one) < offset_of(other); });
  for (std::size_t i = 0; i < row.size(); ++i)
    i % stride == 0 ? row[i].reset() : fill(memory, *row[i], row[i].size(), i);
  return row;
}

TEST_F(Cuda, BlocksOfAnySizeComeThroughABatchWhole) {
  std::mt19937_64 random(1);  // NOLINT(cert-msc51-cpp): the same sizes each time.
  for (const char* spec : {"cuda", "cuda:kind=pinned"}) {
    std::vector<std::size_t> sizes{17_MiB, 16_MiB, 64_KiB, 64_KiB + 1, 128_KiB - 1, 1};
    for (int i = 0; i < 600; ++i) sizes.push_back(1 + random() % (1_MiB >> random() % 12));
    const auto memory = make_allocator(spec, "compacting:capacity=128MiB");
    const std::vector<Handle> row = fragmented(*memory, sizes, 3);
    EXPECT_GT(memory->rebalance().moved_blocks, 300U);
    EXPECT_TRUE(row_is_intact(*memory, row));
  }
}

TEST_F(OnStandIn, ManySmallBlocksMoveInFewCalls) {
  const auto copies = [&] { return driver->calls("cuMemcpyAsync") + driver->calls("cuLaunchKernel"); };
  // From one run of neighbours, through short slides, to none beside another.
  for (const std::size_t stride : {4000UL, 10UL, 2UL}) {
    const auto memory = make_allocator(backend, "compacting:capacity=64MiB");
    const std::vector<Handle> row = fragmented(*memory, std::vector<std::size_t>(4000, 512), stride);
    const std::size_t before = copies();
    const std::size_t moved = memory->rebalance().moved_blocks;
    EXPECT_GE(moved, 2000U);
    EXPECT_LE(copies() - before, moved / 50) << stride;
    EXPECT_TRUE(row_is_intact(*memory, row));
  }
}

TEST_F(OnStandIn, ALaunchThatFailsLosesNoBlock) {
  const auto memory = make_allocator(backend, "compacting:capacity=64MiB");
  const std::vector<Handle> row = fragmented(*memory, std::vector<std::size_t>(100, 512), 2);
  driver->fail("cuLaunchKernel", cu::unknown_error, 2);
  EXPECT_EQ(code_of([&] { return memory->rebalance(); }), ErrorCode::backend_failure);
  EXPECT_TRUE(row_is_intact(*memory, row));
  EXPECT_TRUE(memory->rebalance().complete);
  EXPECT_TRUE(row_is_intact(*memory, row));
}

TEST(WithNoKernels, MovesAndConversionsStillWork) {
  BERTH_SKIP_WITHOUT("cuda");
  const stand_in::Controls* const driver = stand_in_driver();
  if (driver == nullptr) GTEST_SKIP() << "this needs the stand-in driver";
  // A lack of memory is not remembered, so later tests get their kernels. Device 1 has none yet.
  driver->fail("cuModuleLoadData", cu::out_of_memory, unlimited);
  const std::size_t launches = driver->calls("cuLaunchKernel");
  const auto memory = make_allocator("cuda:1", "compacting:capacity=64MiB");
  const std::vector<Handle> row = fragmented(*memory, std::vector<std::size_t>(100, 512), 2);
  EXPECT_EQ(memory->rebalance().moved_blocks, 50U);
  EXPECT_TRUE(row_is_intact(*memory, row));

  Buffer<float> floats(memory, 2);
  Buffer<short> shorts(memory, 2);
  std::array<double, 2> seen{};
  floats.fill(-2.5F);
  copy(shorts, floats, 2);
  copy(seen, shorts, 2);
  EXPECT_THAT(seen, ElementsAre(-2, -2));
  EXPECT_EQ(driver->calls("cuLaunchKernel"), launches);
  driver->fail("cuModuleLoadData", cu::success, 0);
}

}  // namespace
}  // namespace berth::testing
