#include <atomic>
#include <cstring>
#include <future>
#include <random>
#include <thread>

#include <berth/detail/arrayfire_manager.hpp>

#include "tests/support/helpers.hpp"
#include "tests/support/test_device.hpp"

// The calls that ArrayFire makes, without ArrayFire.

namespace berth::testing {
namespace {

using detail::ArrayFireManager;
using AfMemory = detail::ArrayFireCalls::Memory;

/// Its queue runs nothing until it is waited for.
class ArrayFire : public ::testing::Test {
 protected:
  [[nodiscard]] detail::ArrayFireCalls calls_for(AfMemory memory) {
    return {.memory = memory,
            .device = [this] { return device; },
            .device_bytes = [] { return 400_MiB; },
            .wait_for_queue =
                [this] {
                  ++waits;
                  for (const auto& work : std::exchange(queued, {})) work();
                },
            .queue = [this] { return stream.native(); },
            .cuda_ordinal = [] { return 0; },
            .native_allocate = [](std::size_t bytes) { return std::aligned_alloc(64, bytes); },
            .native_free = [this](void* block) { freed_natively.push_back(block); }};
  }
  /// After all that has been put aside is freed.
  [[nodiscard]] static std::size_t live_blocks(ArrayFireManager& manager) {
    manager.clean_up();
    return manager.allocator()->stats().live_blocks;
  }

  int device = 0;
  Stream stream;
  std::size_t waits = 0;
  std::vector<std::function<void()>> queued;
  std::vector<void*> freed_natively;
};

TEST_F(ArrayFire, QueuedWorkFindsItsFreedArraysAsTheyWere) {
  for (const char* const policy :
       {"", "direct", "caching:max_cached=0", "paged:capacity=12MiB", "caching:check=on"}) {
    ArrayFireManager manager(calls_for(AfMemory::cpu), policy);
    std::mt19937 random(1);
    std::size_t intact = 0;
    waits = 0;
    for (int step = 0; step < 300; ++step) {
      const std::size_t bytes = 1 + random() % (step % 50 == 0 ? 8_MiB : 200_KiB);
      auto* const array = static_cast<char*>(manager.allocate(bytes, false));
      const auto letter = static_cast<char>(step);
      std::memset(array, letter, bytes);
      queued.emplace_back(
          [=, &intact] { intact += array[0] == letter && array[bytes - 1] == letter ? 1 : 0; });
      manager.unlock(array, false);
    }
    EXPECT_EQ(live_blocks(manager), 0U) << policy;
    EXPECT_EQ(intact, 300U) << policy;
    EXPECT_LT(waits, 30U) << policy;
    EXPECT_LT(manager.allocator()->stats().peak_live_bytes, 11_MiB) << policy;
  }
}

TEST_F(ArrayFire, TheQueuesOwnThreadMayFreeWhileItIsWaitedFor) {
  ArrayFireManager manager(calls_for(AfMemory::cpu), "direct");
  void* const operand = manager.allocate(100, false);
  manager.set_user_lock(operand, true);
  manager.unlock(manager.allocate(100, false), false);
  queued.emplace_back([&] { std::async(std::launch::async, [&] { manager.unlock(operand, false); }).get(); });
  EXPECT_EQ(live_blocks(manager), 1U);
  manager.unlock(operand, true);
  EXPECT_EQ(live_blocks(manager), 0U);
}

TEST_F(ArrayFire, WhatIsPutAsideServesARequestThatWouldFail) {
  ArrayFireManager manager(calls_for(AfMemory::cpu), "arena:capacity=1MiB");
  manager.unlock(manager.allocate(600_KiB, false), false);
  void* const array = manager.allocate(600_KiB, false);
  EXPECT_EQ(code_of([&] { return manager.allocate(600_KiB, false); }), ErrorCode::out_of_memory);
  manager.unlock(array, false);
  EXPECT_EQ(live_blocks(manager), 0U);
}

TEST_F(ArrayFire, SoDoesWhatOnlyAQueuedExpressionHolds) {
  ArrayFireManager manager(calls_for(AfMemory::cpu), "arena:capacity=1MiB");
  for (int round = 0; round < 2; ++round) {
    void* const operand = manager.allocate(600_KiB, false);
    queued.emplace_back([&manager, operand] { manager.unlock(operand, false); });
  }
  EXPECT_EQ(code_of([&] { manager.shut_down(); }), std::nullopt);
}

TEST_F(ArrayFire, SoDoesWhatAnotherThreadIsAboutToFree) {
  std::promise<void> is_waiting;
  std::atomic<bool> is_first{true};
  detail::ArrayFireCalls calls = calls_for(AfMemory::cpu);
  calls.wait_for_queue = [&] {
    if (!is_first.exchange(false)) return;
    is_waiting.set_value();
    std::this_thread::sleep_for(std::chrono::milliseconds(50));
  };
  ArrayFireManager manager(calls, "arena:capacity=10MiB");
  manager.unlock(manager.allocate(6_MiB, false), false);
  auto other = std::async(std::launch::async, [&] { manager.unlock(manager.allocate(1, false), false); });
  is_waiting.get_future().wait();
  manager.unlock(manager.allocate(6_MiB, false), false);
  other.get();
  EXPECT_EQ(live_blocks(manager), 0U);
}

TEST_F(ArrayFire, AnArrayMayBeAViewIntoABlockOrTakeOneOverFromTheUser) {
  ArrayFireManager manager(calls_for(AfMemory::cpu), "");
  auto* const slab = static_cast<char*>(manager.allocate(1000, true));
  manager.set_user_lock(slab + 400, true);
  EXPECT_TRUE(manager.is_locked_by_user(slab + 400));
  EXPECT_EQ(manager.size_of(slab + 400), 0U);
  manager.set_user_lock(slab + 400, false);
  manager.unlock(slab + 400, false);
  manager.set_user_lock(slab, false);
  EXPECT_EQ(live_blocks(manager), 1U);
  manager.unlock(slab, false);
  EXPECT_EQ(live_blocks(manager), 0U);
  EXPECT_THAT(freed_natively, IsEmpty());
}

TEST_F(ArrayFire, ABlockLivesUntilBothLocksAreGone) {
  ArrayFireManager manager(calls_for(AfMemory::cpu), "");
  void* const array = manager.allocate(100, false);
  manager.set_user_lock(array, false);
  manager.set_user_lock(array, true);
  EXPECT_TRUE(manager.is_locked_by_user(array));
  manager.set_user_lock(array, false);
  EXPECT_FALSE(manager.is_locked_by_user(array));
  EXPECT_EQ(manager.size_of(array), 100U);
  manager.unlock(array, false);

  void* const users = manager.allocate(100, true);
  manager.unlock(users, false);
  EXPECT_EQ(live_blocks(manager), 1U);
  manager.unlock(users, true);
  EXPECT_EQ(live_blocks(manager), 0U);
  EXPECT_EQ(manager.allocate(0, false), nullptr);
  manager.unlock(nullptr, false);
  EXPECT_THAT(freed_natively, IsEmpty());
}

TEST_F(ArrayFire, MemoryFromElsewhereIsFreedNativelyOnceAndASecondFreeNever) {
  ArrayFireManager manager(calls_for(AfMemory::cpu), "arena:capacity=1MiB");
  int adopted = 0;
  int kept = 0;
  manager.set_user_lock(&adopted, true);
  manager.set_user_lock(&adopted, false);
  manager.set_user_lock(&kept, true);
  manager.unlock(&kept, false);
  manager.clean_up();
  EXPECT_TRUE(manager.is_locked_by_user(&kept));
  EXPECT_EQ(manager.size_of(&kept), 0U);
  EXPECT_THAT(freed_natively, IsEmpty());
  manager.unlock(&adopted, false);
  manager.unlock(&kept, true);

  void* const array = manager.allocate(100, false);
  manager.unlock(array, false);
  manager.clean_up();
  manager.unlock(array, false);
  manager.clean_up();
  EXPECT_THAT(freed_natively, ElementsAre(&adopted, &kept));
}

TEST_F(ArrayFire, ThePressureFollowsTheLiveBytesAndTheCapacity) {
  ArrayFireManager unbounded(calls_for(AfMemory::cpu), "direct");
  ArrayFireManager bounded(calls_for(AfMemory::cpu), "direct:capacity=40MiB");
  for (const auto& [manager, expected] : {std::pair(&unbounded, 0.1F), std::pair(&bounded, 1.0F)}) {
    void* const array = manager->allocate(30_MiB, false);
    EXPECT_FLOAT_EQ(manager->pressure(), expected);
    EXPECT_EQ(manager->holds_too_much(10_MiB), manager == &bounded);
    manager->unlock(array, false);
    EXPECT_EQ(manager->pressure(), 0);
    manager->clean_up();
  }
}

TEST_F(ArrayFire, EachDeviceHasAnAllocatorThatKeepsItsPlaceWhenOneIsRemoved) {
  ArrayFireManager manager(calls_for(AfMemory::cpu), "caching");
  const auto first = manager.allocator();
  device = 2;
  const auto third = manager.allocator();
  void* const array = manager.allocate(100, false);
  device = 0;
  manager.unlock(array, false);
  manager.remove_device(1);
  EXPECT_EQ(manager.allocator(), first);
  device = 1;
  EXPECT_EQ(manager.allocator(), third);
  EXPECT_EQ(live_blocks(manager), 0U);
}

TEST_F(ArrayFire, ShuttingDownReturnsPinnedMemoryAndNamesLiveBlocks) {
  ArrayFireManager pinned(calls_for(AfMemory::pinned), "caching");
  for (std::size_t bytes = 1_KiB; bytes < 100_KiB; bytes += 1_KiB)
    pinned.unlock(pinned.allocate(bytes, false), false);
  EXPECT_THAT(freed_natively, IsEmpty());
  pinned.shut_down();
  EXPECT_TRUE(pinned.is_shut_down());
  EXPECT_THAT(freed_natively.size(), AllOf(::testing::Gt(0U), ::testing::Lt(4U)));
  for (void* const segment : freed_natively) std::free(segment);

  ArrayFireManager manager(calls_for(AfMemory::cpu), "");
  const auto memory = manager.allocator();
  void* const array = manager.allocate(100, false);
  EXPECT_EQ(code_of([&] { manager.shut_down(); }), ErrorCode::leak);
  memory->deallocate(array);
}

TEST_F(ArrayFire, OnOpenClQuestionsComeThroughABufferObject) {
  BERTH_SKIP_WITHOUT("opencl");
  const auto backend = make_backend("opencl");
  stream = opencl::queue(*backend);
  ArrayFireManager manager(calls_for(AfMemory::opencl), "");
  void* buffer = manager.allocate(1000, true);
  EXPECT_EQ(opencl::queue(*manager.allocator()->backend()), stream.native());
  EXPECT_EQ(manager.size_of(&buffer), 1000U);
  EXPECT_TRUE(manager.is_locked_by_user(&buffer));
  EXPECT_EQ(manager.size_of(nullptr), 0U);
  manager.unlock(buffer, true);
  EXPECT_EQ(manager.allocator()->live_bytes(), 0U);
  EXPECT_EQ(waits, 0U);

  // Only a free on another device waits, for that device's queue.
  buffer = manager.allocate(1000, false);
  device = 1;
  manager.unlock(buffer, false);
  EXPECT_EQ(waits, 1U);
}

TEST_F(ArrayFire, OnCudaFreedArraysAreReusedInTheOrderOfItsStream) {
  BERTH_SKIP_WITHOUT("cuda");
  const auto backend = make_backend("cuda");
  const auto streams = TestDevice::of(backend);
  stream = streams->create_stream();
  ArrayFireManager manager(calls_for(AfMemory::cuda), "");
  void* const result = manager.allocate(100, false);
  for (std::size_t step = 1; step <= 20; ++step) {
    void* const array = manager.allocate(step * 3_MiB, false);
    backend->fill({array}, static_cast<std::byte>(step), step * 3_MiB, stream);
    backend->copy({result, step}, {array, step * 3_MiB - 1}, 1, stream);
    manager.unlock(array, false);
  }
  EXPECT_LT(manager.allocator()->stats().peak_reserved_bytes, 130_MiB);
  manager.clean_up();
  std::array<unsigned char, 21> read{};
  backend->read(read.data(), {result}, read.size(), stream);
  for (std::size_t step = 1; step <= 20; ++step) EXPECT_EQ(read.at(step), step);
  manager.unlock(result, false);
}

}  // namespace
}  // namespace berth::testing
