#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <thread>

#include "tests/support/fake_device.hpp"
#include "tests/support/helpers.hpp"

namespace berth::testing {
namespace {

/// Whether `check` holds in a forked child. One that hangs is ended by its alarm.
template <class Check>
bool in_child(Check check) {
  const pid_t child = fork();
  if (child == 0) {
    alarm(60);
    _exit(check() ? 0 : 1);
  }
  int status = -1;
  waitpid(child, &status, 0);
  return status == 0;
}

TEST(Fork, AChildHasAHostAllocatorOfItsOwn) {
  const auto memory = make_allocator("host", "compacting:capacity=8MiB");
  std::vector<Handle> row = row_of_handles(*memory, 4, 1_MiB);
  EXPECT_TRUE(in_child([&] {
    row[0].reset();
    fill(*memory, *row[1], 1_MiB, 99);
    return memory->rebalance().moved_blocks == 3 && holds(*memory, row[1], 99) && holds(*memory, row[3], 3);
  }));
  EXPECT_TRUE(row_is_intact(*memory, row));
}

TEST(Fork, WaitsForThreadsThatAllocateAndRebalance) {
  const auto memory = make_allocator("host", "compacting:capacity=16MiB");
  const std::vector<Handle> row = row_of_handles(*memory, 4, 100_KiB);
  std::atomic<bool> stop{false};
  std::atomic<bool> is_warm{false};
  std::thread busy([&] {
    std::vector<Handle> blocks(8);
    for (std::size_t i = 0; !stop; ++i) {
      blocks[i % blocks.size()] = memory->make_handle(100_KiB + i % 7 * 64_KiB);
      memory->rebalance();
      is_warm = i > 100;
    }
  });
  while (!is_warm) std::this_thread::yield();
  for (int i = 0; i < 20; ++i) {
    EXPECT_TRUE(in_child([&] {
      return memory->make_handle(1_MiB) && memory->rebalance().complete && row_is_intact(*memory, row);
    }));
  }
  stop = true;
  busy.join();
}

TEST(Fork, ADeviceAllocatorInAChildSaysSoAndCallsNoDriver) {
  const auto device = std::make_shared<FakeDevice>();
  auto memory = make_allocator(device, "caching");
  Handle handle = filled_handle(*memory, 1_MiB, 1);
  const FakeDevice::Counts before = device->counts();
  EXPECT_TRUE(in_child([&] {
    const bool says_forked = code_of([&] { return memory->allocate(1); }) == ErrorCode::forked &&
                             code_of([&] { return handle.pin(); }) == ErrorCode::forked &&
                             code_of([&] { return memory->trim(); }) == ErrorCode::forked;
    handle.reset();
    memory.reset();
    return says_forked && device->counts() == before;
  }));
  EXPECT_TRUE(holds(*memory, handle, 1));
}

TEST(ExitDeathTest, StaticsMayEndInAnyOrder) {
  const auto program = [] {
    static Handle made_first;
    static HandleReference reference;
    static const auto memory = make_allocator("host", "caching");
    made_first = memory->make_handle(100);
    reference = made_first;
    std::exit(0);  // NOLINT(concurrency-mt-unsafe): the test is about what exit runs.
  };
  EXPECT_EXIT(program(), ::testing::ExitedWithCode(0), "^$");
}

TEST(ErrorHandlerDeathTest, TheDefaultWritesOneLine) {
  const auto program = [] {
    const auto memory = make_allocator("host", "caching");
    void* const block = memory->allocate(100);
    memory->deallocate(block);
    memory->deallocate(block);
    _exit(0);
  };
  EXPECT_EXIT(program(), ::testing::ExitedWithCode(0),
              "^berth: already_free: 0x[0-9a-f]+ is already free\n$");
}

TEST(ErrorHandler, RunsUnlockedAndMayThrow) {
  const auto memory = make_allocator("host", "caching");
  std::uint64_t seen = 0;
  memory->set_error_handler([&](const Error& error) {
    seen = memory->stats().misuses;
    throw error;
  });
  memory->deallocate(&seen);
  EXPECT_EQ(seen, 1U);
}

}  // namespace
}  // namespace berth::testing
