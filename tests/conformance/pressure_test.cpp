#include "tests/conformance/conformance.hpp"

namespace berth::testing {
namespace {

TEST_P(Conformance, TheCapacityBoundsWhatIsReservedAndFailureIsClean) {
  if (!is_bounded()) GTEST_SKIP() << "there is no limit to reach";
  const std::size_t available = memory->available();
  const std::vector<void*> blocks = exhaust(2_MiB);
  for (std::size_t i = 0; i < blocks.size(); ++i) fill(*memory, blocks[i], 1000, i);
  EXPECT_GE(blocks.size(), 24U);
  EXPECT_LE(memory->available(), available - blocks.size() * 2_MiB);

  try {
    static_cast<void>(memory->make_handle(2_MiB));
    ADD_FAILURE() << "it fitted";
  } catch (const OutOfMemory& error) {
    EXPECT_EQ(error.shortage().requested_bytes, 2_MiB);
    EXPECT_EQ(error.shortage().live_bytes, blocks.size() * 2_MiB);
    EXPECT_THAT(error.what(), AllOf(HasSubstr("asked for 2.00 MiB"), HasSubstr("capacity of 64.00 MiB")));
  }
  EXPECT_LE(memory->stats().peak_reserved_bytes, capacity);
  for (std::size_t i = 0; i < blocks.size(); ++i) EXPECT_TRUE(holds(*memory, blocks[i], 1000, i));
  deallocate_all(blocks);
  EXPECT_EQ(memory->available(), available);
}

TEST_P(Conformance, MemoryFreedInSmallBlocksServesLargeOnes) {
  std::vector<void*> blocks;
  for (std::size_t i = 0; i < 1500; ++i) blocks.push_back(memory->allocate(32_KiB));
  deallocate_all(blocks);
  blocks = {memory->allocate(22_MiB), memory->allocate(22_MiB)};
  EXPECT_EQ(memory->stats().live_bytes, 44_MiB);
  deallocate_all(blocks);
}

TEST_P(Conformance, ThePressureCallbackCanMakeRoom) {
  if (!is_bounded()) GTEST_SKIP() << "there is no limit to reach";
  std::vector<void*> blocks = exhaust(2_MiB);
  std::size_t calls = 0;
  memory->set_pressure_callback([&](const Pressure& pressure) {
    EXPECT_EQ(pressure.requested_bytes, 2_MiB);
    EXPECT_EQ(pressure.earlier_calls, calls);
    EXPECT_EQ(memory->try_allocate(capacity), nullptr);  // Unlocked, and not called again from within.
    ++calls;
    memory->deallocate(blocks.back());
    blocks.pop_back();
    return true;
  });
  const std::size_t held = blocks.size();
  const Handle handle = memory->make_handle(2_MiB);
  EXPECT_EQ(calls, reuses_holes() ? 1 : held);
  deallocate_all(blocks);
}

TEST_P(Conformance, TrimReleasesOnlyWhatIsIdle) {
  const Handle kept = filled_handle(*memory, 1000, 1);
  memory->make_handle(20_MiB).reset();
  const std::size_t before = memory->stats().reserved_bytes;
  EXPECT_EQ(memory->trim({.keep_bytes = before}), 0U);
  const std::size_t released = memory->trim();
  EXPECT_EQ(memory->stats().reserved_bytes, before - released);
  EXPECT_EQ(memory->trim(), 0U);
  EXPECT_TRUE(holds(*memory, kept, 1));
}

TEST_P(Conformance, ShrinkingABlockNeedsNoRoom) {
  if (!is_bounded()) GTEST_SKIP() << "there is no limit to reach";
  std::vector<void*> blocks = exhaust(4_MiB);
  fill(*memory, blocks[0], 1000, 1);
  blocks[0] = memory->reallocate(blocks[0], 4_MiB - 1_KiB);
  EXPECT_EQ(memory->size_of(blocks[0]), 4_MiB - 1_KiB);
  EXPECT_TRUE(holds(*memory, blocks[0], 1000, 1));
  deallocate_all(blocks);
}

}  // namespace
}  // namespace berth::testing
