#include <array>
#include <random>

#include "tests/support/helpers.hpp"
#include "tests/support/own_heap.hpp"

namespace berth::testing {
namespace {

/// The heap calls that a busy life makes after construction.
std::size_t heap_calls_of(const char* policy) {
  alignas(64) static std::array<std::byte, 1_MiB> buffer;
  const auto memory = make_allocator(make_backend(Region{buffer.data(), buffer.size()}), policy);
  std::array<Handle, 100> handles;
  std::mt19937 random(1);

  const std::size_t before = heap_calls();
  for (int i = 0; i < 20'000; ++i) {
    Handle& handle = handles.at(random() % handles.size());
    memory->unbind_and_deallocate(handle);
    void* raw = memory->try_allocate(1 + random() % (64_KiB >> random() % 8),
                                     {.alignment = 1UL << random() % 10, .zeroed = i % 9 == 0});
    if (raw != nullptr) raw = memory->reallocate(raw, memory->size_of(raw) / 2 + 1);
    memory->bind(raw, handle);
    HandleReference(handle).pin().reset();
    if (i % 100 == 0 && memory->stats().live_blocks < 60 && memory->stats().largest_free_bytes >= 1_KiB)
      memory->make_handle(64).reset();
    if (i % 1000 == 0) handles = {};
    memory->rebalance();
  }
  memory->trim();
  const std::size_t calls = heap_calls() - before;
  EXPECT_GT(memory->stats().peak_live_bytes, 100_KiB);
  return calls;
}

TEST(ArenaWithMaxBlocks, MakesNoHeapCallAfterConstruction) {
  EXPECT_EQ(heap_calls_of("arena:max_blocks=64"), 0U);
  EXPECT_EQ(heap_calls_of("arena:max_blocks=64,mode=bump"), 0U);
}

TEST(ArenaWithMaxBlocks, NorDoesATrimOfTheHostsPages) {
  const auto memory = make_allocator("host", "arena:capacity=16MiB,max_blocks=8");
  const std::size_t before = heap_calls();
  const Handle kept = memory->make_handle(1_MiB);
  memory->trim();
  memory->make_handle(8_MiB).reset();
  EXPECT_EQ(heap_calls(), before);
}

TEST(ArenaWithoutMaxBlocks, DoesWhichShowsThatTheCountWorks) { EXPECT_GT(heap_calls_of("arena"), 0U); }

}  // namespace
}  // namespace berth::testing
