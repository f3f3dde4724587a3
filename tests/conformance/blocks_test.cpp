#include <cstdint>

#include "tests/conformance/conformance.hpp"

namespace berth::testing {
namespace {

TEST_P(Conformance, BlocksKeepTheirOwnBytes) {
  const std::vector<std::size_t> sizes{1, 63, 64, 65, 1000, 32_KiB, 32_KiB + 1, 1_MiB, 1_MiB + 1, 5_MiB};
  std::vector<void*> blocks;
  for (const std::size_t size : sizes) {
    blocks.push_back(memory->allocate(size));
    fill(*memory, blocks.back(), size, size);
  }
  for (std::size_t i = 0; i < sizes.size(); ++i) {
    EXPECT_TRUE(memory->owns(blocks[i]));
    EXPECT_EQ(memory->size_of(blocks[i]), sizes[i]);
    EXPECT_TRUE(holds(*memory, blocks[i], sizes[i], sizes[i]));
    memory->deallocate(blocks[i]);
    EXPECT_FALSE(memory->owns(blocks[i]));
  }
}

TEST_P(Conformance, ZeroBytesGiveNothingAndNothingIsAccepted) {
  const Stats before = memory->stats();
  EXPECT_EQ(memory->allocate(0), nullptr);
  EXPECT_EQ(memory->try_allocate(0), nullptr);
  Handle handle = memory->make_handle(0);
  EXPECT_FALSE(handle);
  EXPECT_FALSE(handle.pin());
  EXPECT_FALSE(handle.deep_copy());
  EXPECT_EQ(*handle, nullptr);
  memory->bind(nullptr, handle);
  EXPECT_EQ(memory->unbind(handle), nullptr);
  EXPECT_EQ(memory->size_of(nullptr), 0U);
  EXPECT_FALSE(memory->owns(nullptr));
  memory->deallocate(nullptr);
  EXPECT_EQ(memory->stats(), before);
}

TEST_P(Conformance, BlocksAreAligned) {
  std::vector<Handle> blocks;
  for (const std::size_t alignment : {0_KiB, std::size_t{1}, std::size_t{512}, 4_KiB, 0_KiB, 64_KiB, 2_MiB}) {
    const Pin pin = blocks.emplace_back(memory->make_handle(100, {.alignment = alignment})).pin();
    const std::size_t position =
        backend().addressable ? reinterpret_cast<std::uintptr_t>(pin.get()) : pin.region().offset;
    EXPECT_EQ(position % std::max(alignment, backend().alignment), 0U) << alignment;
  }
}

TEST_P(Conformance, ZeroedBlocksAreZeroEvenWhenReused) {
  for (const std::size_t size : {std::size_t{100}, 3_MiB}) {
    filled_handle(*memory, size, 1).reset();
    const Handle zeroed = memory->make_handle(size, {.zeroed = true});
    EXPECT_TRUE(is_all(*memory, {zeroed.pin().get()}, size, 0));
  }
}

TEST_P(Conformance, ReallocateKeepsContentsAndAlignment) {
  void* block = memory->reallocate(nullptr, 1000, {.alignment = 4_KiB});
  void* const neighbour = memory->allocate(1000);
  fill(*memory, block, 1000, 1);
  fill(*memory, neighbour, 1000, 2);

  block = memory->reallocate(block, 3_MiB, {.zeroed = true});
  EXPECT_EQ(memory->size_of(block), 3_MiB);
  EXPECT_TRUE(holds(*memory, block, 1000, 1));
  EXPECT_TRUE(is_all(*memory, {block, 1000}, 3_MiB - 1000, 0));
  EXPECT_TRUE(!backend().addressable || reinterpret_cast<std::uintptr_t>(block) % 4_KiB == 0);

  block = memory->reallocate(block, 500);
  EXPECT_TRUE(holds(*memory, block, 500, 1));
  EXPECT_TRUE(holds(*memory, neighbour, 1000, 2));
  EXPECT_EQ(memory->stats().live_bytes, 1500U);
  EXPECT_EQ(memory->reallocate(block, 0), nullptr);
  memory->deallocate(neighbour);
}

TEST_P(Conformance, FailedReallocateLeavesTheBlock) {
  void* const block = memory->allocate(1000);
  fill(*memory, block, 1000, 1);
  const std::size_t too_much = is_bounded() ? capacity + 1 : std::size_t{1} << 60U;
  EXPECT_EQ(code_of([&] { return memory->reallocate(block, too_much); }), ErrorCode::out_of_memory);
  EXPECT_EQ(memory->size_of(block), 1000U);
  EXPECT_TRUE(holds(*memory, block, 1000, 1));
  memory->deallocate(block);
}

TEST_P(Conformance, StatsAreExact) {
  void* const first = memory->allocate(1001);
  void* const second = memory->allocate(3_MiB + 7);
  memory->deallocate(second);
  Stats stats = memory->stats();
  EXPECT_EQ(stats.live_bytes, 1001U);
  EXPECT_EQ(stats.live_blocks, 1U);
  EXPECT_EQ(stats.peak_live_bytes, 3_MiB + 1008);
  EXPECT_GE(stats.peak_reserved_bytes, stats.peak_live_bytes);
  EXPECT_GE(stats.backend_calls, 1U);

  memory->reset_peaks();
  stats = memory->stats();
  EXPECT_EQ(stats.peak_live_bytes, 1001U);
  EXPECT_EQ(stats.peak_reserved_bytes, stats.reserved_bytes);
  memory->deallocate(first);
}

TEST_P(Conformance, TheSameCallsGiveTheSameOffsets) {
  const auto offsets_on = [](AllocatorInterface& allocator) {
    std::vector<Handle> blocks(20);
    std::vector<std::size_t> offsets;
    for (std::size_t i = 0; i < 200; ++i) {
      Handle& block = blocks[i * 7 % blocks.size()];
      block = allocator.make_handle(1 + i * i * 997 % 200_KiB);
      if (i % 50 == 49) allocator.rebalance();
      offsets.push_back(offset_of(block));
    }
    return offsets;
  };
  EXPECT_EQ(offsets_on(*memory), offsets_on(*make()));
}

TEST_P(Conformance, RawBlocksLeftAtTheEndAreReportedAsLeaks) {
  static_cast<void>(memory->allocate(100));
  memory.reset();
  EXPECT_THAT(errors.take(), ElementsAre(ErrorCode::leak));
}

}  // namespace
}  // namespace berth::testing
