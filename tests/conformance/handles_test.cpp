#include "tests/conformance/conformance.hpp"

namespace berth::testing {
namespace {

TEST_P(Conformance, BindAndUnbindKeepTheBytes) {
  void* raw = memory->allocate(5000);
  fill(*memory, raw, 5000, 1);
  Handle handle;
  EXPECT_FALSE(memory->is_bound(handle));
  memory->bind(raw, handle);
  EXPECT_TRUE(memory->is_bound(handle));
  EXPECT_TRUE(memory->is_bound(raw, handle));
  EXPECT_FALSE(memory->is_bound(&handle, handle));
  EXPECT_FALSE(make()->is_bound(handle));
  EXPECT_EQ(handle.size(), 5000U);

  memory->rebalance();
  raw = memory->unbind(handle);
  EXPECT_FALSE(handle);
  EXPECT_TRUE(holds(*memory, raw, 5000, 1));
  memory->bind(raw, handle);
  memory->unbind_and_deallocate(handle);
  EXPECT_FALSE(handle);
}

TEST_P(Conformance, MovingAHandleMovesTheBlockAndFreesTheOldOne) {
  Handle first = filled_handle(*memory, 100, 1);
  Handle second = filled_handle(*memory, 200, 2);
  const HandleReference reference = first;
  second = std::move(first);
  EXPECT_EQ(memory->stats().live_bytes, 100U);
  EXPECT_TRUE(holds(*memory, second, 1));
  EXPECT_EQ(*reference, *second);

  Handle& same = second;
  second = std::move(same);
  EXPECT_TRUE(holds(*memory, second, 1));
}

TEST_P(Conformance, PinsNestAndHoldTheBlockStill) {
  std::vector<Handle> row = row_of_handles(*memory, 3, 100_KiB);
  const Pin outer = row[2].pin();
  void* const address = outer.get();
  EXPECT_EQ(row[2].try_pin().get(), address);
  row[2].pin().reset();
  row[0].reset();
  memory->rebalance();
  EXPECT_EQ(*row[2], address);
  EXPECT_EQ(outer.size(), 100_KiB);
  EXPECT_TRUE(row_is_intact(*memory, row));
}

TEST_P(Conformance, APinsRegionNamesTheSameBytes) {
  const std::vector<Handle> row = row_of_handles(*memory, 2, 1000);
  const Pin pin = row[1].pin();
  memory->backend()->fill(pin.region(), std::byte{7}, pin.size(), {});
  EXPECT_TRUE(is_all(*memory, {pin.get()}, pin.size(), 7));
  EXPECT_TRUE(holds(*memory, row[0], 0));
}

TEST_P(Conformance, AHandleDestroyedUnderAPinIsFreedWithTheLastPin) {
  Handle handle = filled_handle(*memory, 1000, 1);
  const HandleReference reference = handle;
  Pin first = handle.pin();
  Pin second = reference.pin();
  handle.reset();
  EXPECT_TRUE(reference.expired());
  first.reset();
  const Handle other = filled_handle(*memory, 1000, 2);
  EXPECT_EQ(memory->stats().live_blocks, 2U);
  EXPECT_TRUE(holds(*memory, second.get(), 1000, 1));
  second.reset();
  EXPECT_EQ(memory->stats().live_blocks, 1U);
}

TEST_P(Conformance, ReferencesExpireForGood) {
  Handle handle = memory->make_handle(100);
  const HandleReference before_unbind = handle;
  EXPECT_TRUE(before_unbind);
  memory->bind(memory->unbind(handle), handle);
  const HandleReference before_reset = handle;
  EXPECT_FALSE(before_reset.expired());
  handle.reset();
  handle = memory->make_handle(100);  // Most likely the same record, at the same address.

  for (const HandleReference& reference : {before_unbind, before_reset, HandleReference()}) {
    EXPECT_TRUE(reference.expired());
    EXPECT_FALSE(reference);
    EXPECT_FALSE(reference.pin());
    EXPECT_EQ(*reference, nullptr);
  }
}

TEST_P(Conformance, HandlesAndPinsKeepTheAllocatorAliveAndReferencesDoNot) {
  const std::weak_ptr<Backend> backend = memory->backend();
  Handle handle = filled_handle(*memory, 1000, 1);
  const HandleReference reference = handle;
  memory.reset();

  Pin pin = handle.deep_copy().pin();
  handle.reset();
  ASSERT_FALSE(backend.expired());
  EXPECT_TRUE(!backend.lock()->traits().holds_bytes ||
              bench::has_pattern(*backend.lock(), pin.get(), 1000, 1));
  pin.reset();
  EXPECT_TRUE(backend.expired());
  EXPECT_TRUE(reference.expired());
  EXPECT_FALSE(reference.pin());
}

TEST_P(Conformance, ADeepCopyHasTheSameBytesAndIsItsOwn) {
  const Handle original = filled_handle(*memory, 70'000, 1);
  const Handle copy = original.deep_copy();
  fill(*memory, *original, original.size(), 2);
  EXPECT_EQ(copy.size(), 70'000U);
  EXPECT_TRUE(memory->is_bound(copy));
  EXPECT_TRUE(holds(*memory, copy, 1));
}

}  // namespace
}  // namespace berth::testing
