#include <sys/mman.h>
#include <unistd.h>

#include <array>
#include <cstdlib>
#include <map>

#include "tests/support/helpers.hpp"

namespace berth::testing {
namespace {

TEST(HostBackend, MemoryIsUntouchedUntilItIsUsed) {
  const auto memory = make_allocator("host:huge_pages=off", "arena:capacity=1GiB");
  const Handle handle = memory->make_handle(1_GiB);
  std::vector<unsigned char> pages(1_GiB / static_cast<std::size_t>(sysconf(_SC_PAGESIZE)));
  const auto resident_pages = [&] {
    EXPECT_EQ(mincore(*handle, 1_GiB, pages.data()), 0);
    return std::count_if(pages.begin(), pages.end(), [](unsigned char page) { return (page & 1U) != 0; });
  };
  EXPECT_EQ(resident_pages(), 0);
  *static_cast<volatile char*>(*handle) = 1;
  EXPECT_GT(resident_pages(), 0);
}

TEST(SimBackend, ServesMoreThanAnyMachineHasUpToItsOwnLimit) {
  EXPECT_TRUE(make_allocator("sim", "arena:capacity=100TiB")->make_handle(99'000_GiB));
  const auto memory = make_allocator("sim:memory=24GiB", "direct");
  const Handle handle = memory->make_handle(20_GiB);
  EXPECT_EQ(memory->available(), 4_GiB);
  EXPECT_EQ(memory->try_allocate(4_GiB + 1), nullptr);
}

TEST(RegionBackend, ABorrowedBufferIsTheCapacityAndIsServedWhole) {
  alignas(64) std::array<std::byte, 256> buffer{};
  for (const char* policy : {"direct", "caching", "arena", "compacting"}) {
    const auto memory = make_allocator(make_backend(Region{buffer.data(), buffer.size()}), policy);
    EXPECT_EQ(memory->available(), 256U);
    const Handle all = memory->make_handle(256);
    EXPECT_EQ(*all, buffer.data());
    EXPECT_EQ(memory->try_allocate(1), nullptr);
  }
}

TEST(RegionBackend, AnAdoptedOneIsDeletedOnceAfterItsLastHandle) {
  alignas(64) std::array<std::byte, 4096> buffer{};
  std::vector<void*> deleted;
  const Region region{buffer.data() + 1, 4000, [&](void* base) { deleted.push_back(base); }};
  Handle handle = make_allocator(make_backend(region), "arena")->make_handle(3937);
  EXPECT_EQ(*handle, buffer.data() + 64);
  EXPECT_THAT(deleted, IsEmpty());
  handle.reset();
  EXPECT_THAT(deleted, ElementsAre(buffer.data() + 1));
}

TEST(RegionBackend, CanPackTighterThanTheHostsAlignment) {
  alignas(8) std::array<std::byte, 64> buffer{};
  const auto memory =
      make_allocator(make_backend(Region{buffer.data(), buffer.size()}, {.alignment = 8}), "arena");
  EXPECT_TRUE(row_is_intact(*memory, row_of_handles(*memory, 8, 5)));
}

TEST(RegionBackend, BadRegionsAreRefusedAndStayTheCallers) {
  alignas(64) std::array<std::byte, 128> buffer{};
  int deletions = 0;
  const auto deleter = [&](void*) { ++deletions; };
  EXPECT_EQ(code_of([&] {
              return make_backend(Region{nullptr, 100, deleter});
            }),
            ErrorCode::invalid_argument);
  EXPECT_EQ(code_of([&] {
              return make_backend(Region{buffer.data() + 1, 63, deleter});
            }),
            ErrorCode::invalid_argument);
  EXPECT_EQ(code_of([&] {
              return make_backend(Region{buffer.data(), SIZE_MAX, deleter});
            }),
            ErrorCode::invalid_argument);
  EXPECT_EQ(code_of([&] {
              return make_backend(Region{buffer.data(), 128, deleter}, {.alignment = 24});
            }),
            ErrorCode::bad_alignment);
  EXPECT_EQ(deletions, 0);
}

TEST(FunctionBackend, EachPointerGoesBackWithItsSize) {
  for (const std::size_t misalignment : {0UL, 16UL}) {
    std::map<void*, std::size_t> held;
    const auto allocate = [&](std::size_t bytes, std::size_t alignment) -> void* {
      auto* const block = static_cast<std::byte*>(std::aligned_alloc(alignment, bytes + alignment));
      return held.emplace(block + misalignment, bytes).first->first;
    };
    const auto free = [&](void* pointer, std::size_t bytes) {
      EXPECT_EQ(held.extract(pointer).mapped(), bytes);
      std::free(static_cast<std::byte*>(pointer) - misalignment);
    };
    {
      const auto memory = make_allocator(make_backend(allocate, free), "direct");
      const std::vector<Handle> row = row_of_handles(*memory, 3, 640);
      EXPECT_EQ(reinterpret_cast<std::uintptr_t>(*row[1]) % 64, 0U);
      EXPECT_EQ(held.size(), 3U);
      EXPECT_EQ(held.begin()->second, misalignment == 0 ? 640U : 704U);
    }
    EXPECT_THAT(held, IsEmpty());
  }
}

TEST(FunctionBackend, BadAllocIsARefusal) {
  const auto backend = make_backend([](std::size_t) -> void* { throw std::bad_alloc(); }, [](void*) {});
  EXPECT_EQ(code_of([&] { return make_allocator(backend, "caching")->allocate(1); }),
            ErrorCode::out_of_memory);
  EXPECT_EQ(code_of([] { return make_backend(AllocateFunction(), FreeFunction()); }),
            ErrorCode::invalid_argument);
}

TEST(CallersDeviceMemory, IsNeverTouched) {
  const auto backend =
      make_backend(Region{reinterpret_cast<void*>(1ULL << 60U), 1_GiB}, {.host_accessible = false});
  const Failure moving = failure_of([&] { return make_allocator(backend, "compacting"); });
  EXPECT_EQ(moving.code, ErrorCode::unsupported);
  EXPECT_THAT(moving.message, HasSubstr("direct, caching, arena"));

  const auto memory = make_allocator(backend, "arena");
  const Handle handle = memory->make_handle(100);
  EXPECT_EQ(code_of([&] { return memory->allocate(100, {.zeroed = true}); }), ErrorCode::unsupported);
  EXPECT_EQ(code_of([&] { return handle.deep_copy(); }), ErrorCode::unsupported);
  EXPECT_EQ(memory->stats().live_blocks, 1U);
}

TEST(RegionBackend, AnOddOneIsNeverOverrunWhateverTheCapacitySays) {
  alignas(64) std::array<std::byte, 1000> buffer{};
  const auto memory =
      make_allocator(make_backend(Region{buffer.data(), buffer.size()}), "caching:capacity=1MiB");
  memory->deallocate(memory->allocate(1000));
  EXPECT_EQ(memory->try_allocate(1024), nullptr);
}

}  // namespace
}  // namespace berth::testing
