#include <berth/forwarding_allocator.hpp>

#include "tests/pools/pools.hpp"
#include "tests/support/process_figures.hpp"

namespace berth::testing {
namespace {

class Growing : public OnPages {
 protected:
  static constexpr std::size_t page = 2_MiB;

  /// Grows eight caches in turns to 256 MiB in all, and checks each one's first and last bytes.
  template <class Resize>
  void grow_eight_caches(std::size_t step, std::size_t reserve, Resize resize) {
    std::array<void*, 8> caches{};
    for (void*& cache : caches) fill(*memory, cache = memory->allocate(step, {.reserve = reserve}), step, 1);
    for (std::size_t bytes = 2 * step; bytes <= 32_MiB; bytes += step) {
      for (void*& cache : caches) {
        cache = resize(cache, bytes);
        ASSERT_TRUE(bytes == 2 * step ||
                    holds(*memory, static_cast<std::byte*>(cache) + bytes - step - 64, 64, 2));
        fill(*memory, static_cast<std::byte*>(cache) + bytes - 64, 64, 2);
      }
      ASSERT_LE(reserved(), caches.size() * (bytes + page));
    }
    EXPECT_LE(memory->stats().peak_reserved_bytes, 256_MiB + caches.size() * page);
    for (void* const cache : caches) {
      EXPECT_TRUE(holds(*memory, cache, step, 1));
      memory->deallocate(cache);
    }
  }
};

TEST_P(Growing, EightCachesGrowInTheirReservesWithNoMoveAndAPageToSpareEach) {
  for (const char* const policy : {"paged", "caching:capacity=272MiB"}) {
    make(policy);
    grow_eight_caches(700_KiB, 64_GiB, [&](void* cache, std::size_t bytes) {
      EXPECT_TRUE(memory->try_resize(cache, bytes));
      return cache;
    });
    const Stats stats = memory->stats();
    EXPECT_EQ(stats.copied_bytes + stats.moved_bytes + stats.remapped_bytes + stats.reserved_bytes, 0U);
  }
}

TEST_P(Growing, SoDoTheyByReallocateWithNoByteCopied) {
  for (const char* const policy : {"paged", "paged:capacity=256MiB"}) {
    make(policy);
    grow_eight_caches(page, 0,
                      [&](void* cache, std::size_t bytes) { return memory->reallocate(cache, bytes); });
    EXPECT_EQ(memory->stats().copied_bytes + memory->stats().moved_bytes, 0U);
    EXPECT_EQ(memory->stats().peak_reserved_bytes, 256_MiB);
  }
}

TEST_P(Growing, ReallocateCopiesOnlyWhatSharesAPageWithAnotherBlockAndCountsIt) {
  make("paged:page=2MiB");
  const FilledBlocks before(*memory, "", {3_MiB + 256});
  void* block = memory->allocate(7_MiB);
  const FilledBlocks after(*memory, "", {3_MiB});
  fill(*memory, block, 7_MiB, 5);
  const Stats old = memory->stats();
  block = memory->reallocate(block, 20_MiB, {.zeroed = true});
  const Stats now = memory->stats();
  EXPECT_EQ(now.copied_bytes + now.remapped_bytes - old.remapped_bytes, 7_MiB);
  EXPECT_LE(now.copied_bytes, std::string_view(GetParam()) == "host" ? 2 * system_page : 1_MiB);
  EXPECT_TRUE(holds(*memory, block, 7_MiB, 5) && is_all(*memory, {block, 7_MiB}, 13_MiB, 0));
  EXPECT_TRUE(before.are_intact() && after.are_intact());
  block = memory->reallocate(block, 400_MiB);
  EXPECT_EQ(memory->stats().copied_bytes, now.copied_bytes);
  EXPECT_TRUE(holds(*memory, block, 7_MiB, 5));
  memory->deallocate(block);
}

TEST_P(Growing, APolicyThatMustCopyCountsIt) {
  make("direct");
  memory->deallocate(memory->reallocate(memory->allocate(1000), 1_MiB));
  EXPECT_EQ(memory->stats().copied_bytes, 1000U);
}

TEST_P(Growing, TheReserveAndTheCapacityAreLimitsAndAFailureChangesNothing) {
  for (const char* const policy : {"paged:capacity=16MiB", "paged:capacity=16MiB,check=on"}) {
    make(policy);
    void* const small = memory->allocate(10, {.reserve = 1000});
    EXPECT_TRUE(memory->try_resize(small, 1000));
    EXPECT_FALSE(memory->try_resize(small, 1001));
    memory->deallocate(small);

    void* const block = memory->allocate(3_MiB, {.reserve = 64_GiB});
    fill(*memory, block, 3_MiB, 1);
    EXPECT_FALSE(memory->try_resize(block, 17_MiB));
    EXPECT_EQ(code_of([&] { return memory->reallocate(block, 17_MiB); }), ErrorCode::out_of_memory);
    EXPECT_EQ(memory->size_of(block), 3_MiB);
    memory->make_handle(11_MiB).reset();  // Its pages are idle now, and the block takes them.
    EXPECT_TRUE(memory->try_resize(block, 15_MiB));
    EXPECT_TRUE(holds(*memory, block, 3_MiB, 1));
    memory->deallocate(block);
  }
}

TEST_P(Growing, ShrinkingGivesPagesBackAfterTheWorkOnThemAndZeroLeavesOneByte) {
  make();
  const std::shared_ptr<void> stream = memory->backend()->make_stream();
  void* const block = memory->allocate(0, {.stream = stream.get(), .reserve = 1_GiB});
  ASSERT_NE(block, nullptr);
  ASSERT_TRUE(memory->try_resize(block, 9_MiB));
  memory->backend()->fill({block}, std::byte{3}, 9_MiB, stream.get());
  EXPECT_TRUE(memory->try_resize(block, 3_MiB));
  EXPECT_EQ(reserved(), 4_MiB);
  EXPECT_TRUE(is_all(*memory, {block}, 3_MiB, 3, stream.get()));
  EXPECT_TRUE(memory->try_resize(block, 0));
  EXPECT_EQ(memory->size_of(block), 1U);
  memory->deallocate(block);
}

TEST_P(Growing, ABlockKeepsItsAlignmentItsPoolAndItsReserveThroughASleep) {
  make();
  void* const block = memory->allocate(1_MiB, {.alignment = 16_MiB, .pool = "cache", .reserve = 64_MiB});
  EXPECT_EQ(reinterpret_cast<std::uintptr_t>(block) % 16_MiB, 0U);
  fill(*memory, block, 1_MiB, 1);
  EXPECT_EQ(memory->sleep(), page);
  memory->wake();
  EXPECT_TRUE(memory->try_resize(block, 64_MiB) && holds(*memory, block, 1_MiB, 1));
  EXPECT_EQ(memory->pool_stats("cache").reserved_bytes, 64_MiB);
  memory->deallocate(block);
}

TEST_P(Growing, ABadReserveIsNamed) {
  make();
  EXPECT_THAT(failure_of([&] { return memory->allocate(10, {.reserve = 9}); }).message,
              HasSubstr("less than the block's"));
  EXPECT_EQ(code_of([&] { return memory->allocate(1, {.reserve = unlimited}); }), ErrorCode::size_overflow);
  EXPECT_THAT(failure_of([&] { return memory->allocate(1, {.reserve = PTRDIFF_MAX}); }).message,
              HasSubstr("no addresses"));
  EXPECT_EQ(code_of([&] { return memory->try_resize(&memory, 1); }), ErrorCode::foreign_pointer);
}

TEST_P(Growing, AWrapperSeesEveryBlockOfAReallocation) {
  struct Counter final : ForwardingAllocator {
    using ForwardingAllocator::ForwardingAllocator;
    void* do_allocate(std::size_t bytes, const AllocateOptions& options) override {
      live_bytes += bytes;
      return ForwardingAllocator::do_allocate(bytes, options);
    }
    std::size_t do_deallocate(void* pointer) noexcept override {
      const std::size_t bytes = ForwardingAllocator::do_deallocate(pointer);
      live_bytes -= bytes;
      return bytes;
    }
    std::size_t live_bytes = 0;
  };
  make();
  Counter counter(memory);
  void* const block = counter.reallocate(counter.allocate(4_MiB), 8_MiB);
  EXPECT_EQ(counter.live_bytes, 8_MiB);
  counter.deallocate(block);
}

INSTANTIATE_TEST_SUITE_P(All, Growing, backends_with_pages, name_of_backend);

TEST(GrowingOnTheHost, ABlockWithNoReserveGrowsOnlyIntoFreeRoom) {
  const auto memory = make_allocator("host", "paged");
  FilledBlocks blocks(*memory, "", {1_MiB, 1_MiB});
  EXPECT_FALSE(memory->try_resize(blocks[0], 2_MiB));
  EXPECT_FALSE(memory->try_resize(blocks[0], 0));
  blocks.free(1);
  EXPECT_TRUE(memory->try_resize(blocks[0], 2_MiB));
}

TEST(GrowingOnTheHost, ReallocateLivesOnIdlePagesAndLeavesFewMappings) {
  const auto memory = make_allocator("host", "paged");
  void* block = memory->allocate(4_MiB);
  const Handle neighbour = memory->make_handle(4_MiB);
  memory->make_handle(128_MiB).reset();
  const std::size_t mappings = count_mappings();
  for (std::size_t bytes = 5_MiB; bytes <= 128_MiB; bytes += 1_MiB) block = memory->reallocate(block, bytes);
  EXPECT_LE(memory->stats().reserved_bytes, 138_MiB);
  EXPECT_TRUE(is_sanitized || count_mappings() <= mappings + 8);
  memory->deallocate(block);
}

}  // namespace
}  // namespace berth::testing
