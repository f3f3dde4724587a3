#include "core/internal/allocator_access.hpp"
#include "tests/support/fake_device.hpp"
#include "tests/support/helpers.hpp"

// What stream order costs, and its rare paths, on a device that counts calls and can fail.
// What it promises is tested on every device, in tests/devices.

namespace berth::testing {
namespace {

enum class Kind : std::uint8_t { default_stream, attached, unattached };

class Streams : public ::testing::Test {
 protected:
  [[nodiscard]] Stream make_stream(Kind kind) const {
    const Stream stream = kind == Kind::default_stream ? Stream() : device->create_stream();
    if (kind == Kind::attached) memory->attach_stream(stream);
    return stream;
  }

  /// Enqueues a kernel that sets every byte. It does not run yet.
  void launch(void* block, std::size_t bytes, int value, Stream stream) const {
    device->fill({block}, static_cast<std::byte>(value), bytes, stream);
  }
  void launch(const Handle& handle, int value, Stream stream) const {
    launch(handle.pin(stream).get(), handle.size(), value, stream);
  }

  /// Runs `later` to its end before `earlier`, the order in which a missing fence does harm.
  void finish_in_hostile_order(Stream later, Stream earlier) const {
    device->finish(later);
    device->finish(earlier);
  }

  [[nodiscard]] bool has(const Handle& handle, int value, Stream stream) const {
    return is_all(*memory, {handle.pin(stream).get()}, handle.size(), value, stream);
  }

  std::shared_ptr<FakeDevice> device = std::make_shared<FakeDevice>();
  std::shared_ptr<AllocatorInterface> memory = make_allocator(device, "compacting:capacity=8MiB");
  std::size_t all = memory->available();
};

TEST_F(Streams, AnAddressWithoutAStreamWaitsOnTheHost) {
  std::vector<Handle> row = row_of_handles(*memory, 2, 1_MiB);
  row[0].reset();
  memory->rebalance({.stream = make_stream(Kind::attached)});
  // This stream is ordered after nothing, so it sees only what has really run.
  EXPECT_TRUE(holds(*memory, *row[1], 1_MiB, 1, device->create_stream()));
}

TEST_F(Streams, DefaultAndAttachedOnesFreeAndReuseWithNoDriverCall) {
  const std::array streams{Stream(), make_stream(Kind::attached), make_stream(Kind::attached)};
  const auto step = [&] {
    for (const Stream stream : streams) {
      const Handle handle = memory->make_handle(1000, {.stream = stream});
      launch(handle, 1, stream);
      memory->deallocate(memory->allocate(3000, {.stream = stream}));
    }
  };
  step();
  step();
  const FakeDevice::Counts warm = device->counts();
  for (int i = 0; i < 200; ++i) step();
  EXPECT_EQ(device->counts(), warm);
}

TEST_F(Streams, TheOneThatDoesTheWorkSplitsAndMergesWithNoFence) {
  memory->deallocate(memory->allocate(100));
  const Stream busy = make_stream(Kind::attached);
  for (std::size_t i = 0; i < 100; ++i) memory->deallocate(memory->allocate(100, {.stream = busy}));
  const FakeDevice::Counts before = device->counts();
  for (std::size_t size = 1_KiB; size < 7_MiB; size *= 2)
    memory->deallocate(memory->allocate(size, {.stream = busy}));
  EXPECT_EQ(device->counts().records, before.records);
  EXPECT_EQ(device->counts().waits, before.waits);
}

TEST_F(Streams, AnUnattachedOneCostsOneEventForEachFreeOrUnpin) {
  const Stream stream = make_stream(Kind::unattached);
  const Handle handle = memory->make_handle(1000, {.stream = stream});
  const std::size_t before = device->counts().records;
  for (int i = 0; i < 10; ++i) {
    memory->deallocate(memory->allocate(1000, {.stream = stream}));
    launch(handle, 1, stream);
  }
  EXPECT_EQ(device->counts().records, before + 20);
  EXPECT_EQ(device->counts().host_waits, 0U);
}

TEST_F(Streams, ADestroyedOneStrandsNothingAndIsNotTakenForItsSuccessor) {
  const Stream old = make_stream(Kind::unattached);
  Handle handle = memory->make_handle(all, {.stream = old});
  launch(handle, 1, old);
  const std::unique_ptr<Fence> end_of_old = device->record(old);
  device->destroy_stream(old);
  handle.reset();

  const Stream successor = make_stream(Kind::unattached);
  ASSERT_EQ(successor, old);
  handle = memory->make_handle(all, {.stream = successor});
  launch(handle, 2, successor);
  device->finish(successor);
  end_of_old->wait();
  EXPECT_TRUE(has(handle, 2, successor));
}

TEST_F(Streams, FinishedFreesAreCollectedBeforeThePoolGrows) {
  memory = make_allocator(device, "caching");
  const Stream stream = make_stream(Kind::unattached);
  memory->deallocate(memory->allocate(8_MiB, {.stream = stream}));
  device->finish(stream);
  const Handle handle = memory->make_handle(8_MiB);
  EXPECT_EQ(memory->stats().reserved_bytes, 8_MiB);
  EXPECT_EQ(device->counts().waits, 0U);
}

TEST_F(Streams, ADetachedOneMayBeDestroyedWithBlocksStillLive) {
  const Stream stream = make_stream(Kind::attached);
  memory->deallocate(memory->allocate(100, {.stream = stream}));
  void* const raw = memory->allocate(1000, {.stream = stream});
  const Handle handle = memory->make_handle(1000, {.stream = stream});
  launch(handle, 1, stream);
  memory->detach_stream(stream);
  device->destroy_stream(stream);

  memory->deallocate(raw);
  EXPECT_EQ(memory->rebalance().moved_blocks, 1U);
  EXPECT_TRUE(has(handle, 1, {}));
}

TEST(LostDevice, EndsWithoutTheAttachedStreamThatItCouldNotDetach) {
  const auto device = std::make_shared<FakeDevice>();
  const auto memory = make_allocator(device, "caching");
  const Stream stream = device->create_stream();
  memory->attach_stream(stream);
  memory->deallocate(memory->allocate(1_MiB, {.stream = stream}));
  memory->set_error_handler([](const Error& /*error*/) {});
  try {
    throw Error(ErrorCode::backend_failure, "a copy failed");
  } catch (const Error&) {
    detail::give_up_on_device(*memory);
  }
  EXPECT_EQ(code_of([&] { memory->detach_stream(stream); }), ErrorCode::device_lost);
  device->destroy_stream(stream);  // The device fails the test if it is named again.
}

TEST_F(Streams, MoreThanThereAreLanesForAreStillSafe) {
  std::vector<Stream> streams(70);
  for (Stream& stream : streams) stream = make_stream(Kind::attached);
  Handle handle = memory->make_handle(all);
  for (const Stream stream : streams) launch(handle, 1, stream);
  handle.reset();
  handle = memory->make_handle(all);
  launch(handle, 2, {});
  device->finish({});
  for (const Stream stream : streams) device->finish(stream);
  EXPECT_TRUE(has(handle, 2, {}));
}

TEST_F(Streams, WithNoEventToBeHadTheHostWaits) {
  const Stream stream = make_stream(Kind::unattached);
  void* const raw = memory->allocate(all, {.stream = stream});
  launch(raw, all, 1, stream);
  device->fail_records(1);
  memory->deallocate(raw);
  const Handle next = memory->make_handle(all);
  launch(next, 2, {});
  finish_in_hostile_order({}, stream);
  EXPECT_TRUE(has(next, 2, {}));
}

TEST_F(Streams, ABlockReusedOnASideStreamWastesNothing) {
  const Stream side = make_stream(Kind::unattached);
  memory->deallocate(memory->allocate(5_MiB, {.stream = side}));
  const Handle smaller = memory->make_handle(4_MiB + 512_KiB, {.stream = side});
  EXPECT_TRUE(memory->make_handle(all - smaller.size()));
}

TEST_F(Streams, DirectNeverReusesABlock) {
  memory = make_allocator(device, "direct");
  const Stream side = make_stream(Kind::unattached);
  for (int i = 0; i < 3; ++i) {
    memory->deallocate(memory->allocate(1000, {.stream = side}));
    device->finish(side);
  }
  EXPECT_EQ(memory->stats().backend_calls, 5U);
}

TEST(HostVisibleDevice, AnAddressWithoutAStreamIsReadyForTheHost) {
  const auto device = std::make_shared<FakeDevice>(unlimited, true);
  const auto memory = make_allocator(device, "caching");
  const Stream observer =
      device->create_stream();  // Ordered after nothing: it sees only what has really run.
  void* raw = memory->allocate(1000, {.stream = Stream()});
  device->fill({raw}, std::byte{1}, 1000, {});
  memory->deallocate(raw);
  EXPECT_EQ(device->counts().host_waits, 0U);

  raw = memory->allocate(1000, {.zeroed = true});
  EXPECT_TRUE(is_all(*memory, {raw}, 1000, 0, observer));
  device->fill({raw}, std::byte{2}, 1000, {});
  raw = memory->reallocate(raw, 2000);
  EXPECT_TRUE(is_all(*memory, {raw}, 1000, 2, observer));
  memory->deallocate(raw);
}

}  // namespace
}  // namespace berth::testing
