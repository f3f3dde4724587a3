#include <cstdint>

#include "tests/conformance/conformance.hpp"

namespace berth::testing {
namespace {

/// Whether nothing has changed but the count of misuses.
::testing::AssertionResult only_counted(Stats before, const Stats& after, std::size_t misuses) {
  before.misuses += misuses;
  return before == after
             ? ::testing::AssertionSuccess()
             : ::testing::AssertionFailure() << "the stats changed, or misuses is " << after.misuses;
}

TEST_P(Conformance, BadFreesAreNamedAndChangeNothing) {
  const auto other = make();
  void* const foreign = other->allocate(100);
  void* const live = memory->allocate(1000);
  fill(*memory, live, 1000, 1);
  const Handle handle = filled_handle(*memory, 1000, 2);
  void* const small = memory->allocate(100);
  void* const large = memory->allocate(2_MiB);
  memory->deallocate(small);
  memory->deallocate(large);
  int on_stack = 0;
  // An opaque object has no inside.
  const ErrorCode inside = backend().addressable ? ErrorCode::interior_pointer : ErrorCode::foreign_pointer;
  void* const interior = reinterpret_cast<void*>(reinterpret_cast<std::uintptr_t>(live) + 1);

  const Stats before = memory->stats();
  const std::vector<std::pair<void*, ErrorCode>> cases{{&on_stack, ErrorCode::foreign_pointer},
                                                       {foreign, ErrorCode::foreign_pointer},
                                                       {interior, inside},
                                                       {*handle, ErrorCode::bound_pointer},
                                                       {small, ErrorCode::already_free},
                                                       {large, ErrorCode::already_free}};
  for (const auto& bad : cases) {
    memory->deallocate(bad.first);
    EXPECT_THAT(errors.take(), ElementsAre(bad.second));
    EXPECT_EQ(code_of([&] { return memory->reallocate(bad.first, 10); }), bad.second);
  }
  EXPECT_TRUE(only_counted(before, memory->stats(), 2 * cases.size()));
  EXPECT_TRUE(holds(*memory, live, 1000, 1));
  EXPECT_TRUE(holds(*memory, handle, 2));
  memory->deallocate(live);
  other->deallocate(foreign);
}

TEST_P(Conformance, BadBindsAreNamedAndChangeNothing) {
  Handle full = filled_handle(*memory, 1000, 1);
  Handle foreign = make()->make_handle(100);
  Handle empty;
  void* const raw = memory->allocate(100);
  const HandleReference reference = full;

  const Stats before = memory->stats();
  EXPECT_EQ(code_of([&] { memory->bind(*full, empty); }), ErrorCode::already_bound);
  EXPECT_EQ(code_of([&] { memory->bind(raw, full); }), ErrorCode::handle_not_empty);
  EXPECT_EQ(code_of([&] { memory->bind(&empty, empty); }), ErrorCode::foreign_pointer);
  EXPECT_EQ(code_of([&] { return memory->unbind(foreign); }), ErrorCode::foreign_handle);
  EXPECT_EQ(code_of([&] { return memory->size_of(&empty); }), ErrorCode::foreign_pointer);
  {
    const Pin pin = reference.pin();
    EXPECT_EQ(code_of([&] { return memory->unbind(full); }), ErrorCode::block_pinned);
    EXPECT_EQ(code_of([&] { memory->unbind_and_deallocate(full); }), ErrorCode::block_pinned);
  }
  EXPECT_TRUE(only_counted(before, memory->stats(), 7));
  EXPECT_FALSE(empty);
  EXPECT_TRUE(foreign);
  EXPECT_FALSE(reference.expired());
  EXPECT_TRUE(holds(*memory, full, 1));
  memory->unbind_and_deallocate(full);
  memory->deallocate(raw);
}

TEST_P(Conformance, BadSizesAndAlignmentsAreNamedAndChangeNothing) {
  const Stats before = memory->stats();
  for (const std::size_t bytes : {SIZE_MAX, SIZE_MAX - 63, std::size_t{1} << 63U}) {
    EXPECT_EQ(code_of([&] { return memory->allocate(bytes); }), ErrorCode::size_overflow);
    EXPECT_EQ(code_of([&] { return memory->make_handle(bytes); }), ErrorCode::size_overflow);
  }
  for (const std::size_t alignment : {std::size_t{3}, std::size_t{96}, 2_GiB}) {
    EXPECT_EQ(code_of([&] { return memory->allocate(100, {.alignment = alignment}); }),
              ErrorCode::bad_alignment);
  }
  EXPECT_EQ(memory->try_allocate(SIZE_MAX), nullptr);
  EXPECT_THAT(errors.take(), ElementsAre(ErrorCode::size_overflow));
  EXPECT_TRUE(only_counted(before, memory->stats(), 10));
}

TEST_P(Conformance, TheLargestSizesAreOutOfMemoryAndNoMisuse) {
  for (const std::size_t alignment : {0_KiB, 1_GiB}) {
    EXPECT_EQ(code_of([&] { return memory->allocate(PTRDIFF_MAX, {.alignment = alignment}); }),
              ErrorCode::out_of_memory);
  }
  EXPECT_EQ(memory->stats().misuses, 0U);
}

}  // namespace
}  // namespace berth::testing
