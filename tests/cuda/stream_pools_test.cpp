#include <map>
#include <random>
#include <set>

#include "core/internal/allocator_access.hpp"
#include "core/internal/runtime_access.hpp"
#include "tests/cuda/cuda_fixture.hpp"

// The rule for streams that holds under PyTorch and CuPy.

namespace berth::testing {
namespace {

/// An allocator as those runtimes get it.
class Runtime {
 public:
  Runtime(const std::shared_ptr<Backend>& backend, const std::string& spec)
      : memory_(make_allocator(backend, spec)), errors_(*memory_) {
    detail::keep_memory_with_streams(*memory_, default_registry().policy(*backend, Spec::parse(spec).name));
  }
  Runtime(const Runtime&) = delete;
  Runtime& operator=(const Runtime&) = delete;
  ~Runtime() {
    memory_.reset();
    EXPECT_THAT(errors_.take(), IsEmpty());
  }

  [[nodiscard]] void* allocate(std::size_t bytes, Stream stream) const {
    return detail::allocate_for_runtime(*memory_, bytes, memory_->backend()->resolve(stream));
  }
  void free(void* block) const { EXPECT_TRUE(detail::free_for_runtime(*memory_, block)); }
  void record_far_stream(const void* block, Backend& owner) const {
    detail::record_far_stream(*memory_, block, owner, {});
  }
  [[nodiscard]] AllocatorInterface& operator*() const { return *memory_; }
  [[nodiscard]] AllocatorInterface* operator->() const { return memory_.get(); }

 private:
  std::shared_ptr<AllocatorInterface> memory_;
  ErrorLog errors_;
};

const auto policies_in_16_mib =
    ::testing::Values("paged:capacity=16MiB", "caching:capacity=16MiB", "caching:capacity=16MiB,max_cached=0",
                      "arena:capacity=16MiB", "compacting:capacity=16MiB", "planned:capacity=16MiB",
                      "direct:capacity=16MiB", "cuda-async:capacity=16MiB", "paged:capacity=16MiB,check=on");

class StreamPools : public Cuda, public ::testing::WithParamInterface<const char*> {};

TEST_P(StreamPools, ABlockReachesAThirdStreamOnlyAfterEveryStreamIsDone) {
  const Runtime memory(backend, GetParam());
  const Handle copy = make_allocator(backend, "direct")->make_handle(12_MiB);
  const Stream reader = device->create_stream();
  for (const Stream own : {Stream(), device->create_stream()}) {
    // There the driver's own rule holds: a freed block must not be read.
    if (own.is_default() && std::string_view(GetParam()).starts_with("cuda-async")) continue;
    const Stream third = device->create_stream();
    void* const block = memory.allocate(12_MiB, own);
    backend->fill({block}, std::byte{1}, 12_MiB, own);
    backend->synchronize(own);
    device->delay(reader);
    backend->copy({*copy}, {block}, 12_MiB, reader);
    memory.free(block);

    void* const next = memory.allocate(12_MiB, third);
    backend->fill({next}, std::byte{2}, 12_MiB, third);
    backend->synchronize(third);
    EXPECT_TRUE(is_all(*memory, {*copy}, 12_MiB, 1, reader));
    memory.free(next);
  }
}

TEST_F(Cuda, APoolSleepsWithItsBlocksOnEveryStreamAfterWorkThatWasNeverRecorded) {
  const Runtime memory(backend, "paged");
  const Stream other = device->create_stream();
  const std::array streams{Stream(), device->create_stream(), device->create_stream()};
  std::vector<void*> blocks;
  PoolScope scope = memory->pool("weights");
  for (const Stream stream : streams)
    launch_late(blocks.emplace_back(memory.allocate(3_MiB, stream)), 3_MiB, 7, other);
  scope.reset();
  void* const plain = memory.allocate(2_MiB, streams[1]);

  memory->sleep();
  EXPECT_EQ(memory->stats().reserved_bytes, 2_MiB);
  scope = memory->pool("weights");
  EXPECT_EQ(code_of([&] { return memory.allocate(100, streams[1]); }), ErrorCode::pool_asleep);
  memory.free(blocks.back());
  blocks.pop_back();
  EXPECT_EQ(memory->wake(), 8_MiB);
  for (void* const block : blocks) {
    EXPECT_TRUE(is_all(*memory, {block}, 3_MiB, 7, other));
    memory.free(block);
  }
  memory.free(plain);
  detail::verify_bookkeeping(*memory);
}

TEST_P(StreamPools, RandomWorkOnStreamsThatComeAndGoLosesNothing) {
  struct Live {
    void* block;
    std::size_t bytes;
    std::size_t stream;
    int value;
  };
  const Runtime memory(backend, GetParam());
  std::array streams{Stream(), device->create_stream(), device->create_stream(), device->create_stream()};
  std::vector<Live> live;
  std::mt19937 random(1);
  std::size_t failures = 0;
  for (int step = 0; step < 1500; ++step) {
    const std::size_t stream = random() % streams.size();
    if (random() % 2 == 0) {
      const std::size_t bytes = 1 + random() % (std::size_t{512} << random() % 14);
      const auto allocate = [&] {
        live.push_back({memory.allocate(bytes, streams[stream]), bytes, stream, step % 256});
      };
      if (code_of(allocate) == ErrorCode::out_of_memory) {
        ++failures;
        continue;
      }
      backend->fill({live.back().block}, static_cast<std::byte>(step), bytes, streams[stream]);
    } else if (!live.empty()) {
      std::swap(live[random() % live.size()], live.back());
      const Live old = live.back();
      live.pop_back();
      ASSERT_TRUE(is_all(*memory, {old.block}, old.bytes, old.value, streams[old.stream])) << step;
      // A last write that is still to run when the block is freed, on its own stream or on a recorded one.
      if (stream != old.stream) memory->record_stream(old.block, streams[stream]);
      backend->fill({old.block}, std::byte{0xee}, old.bytes, streams[stream]);
      memory.free(old.block);
    }
    const auto is_in_use = [&](const Live& one) { return one.stream == stream; };
    if (stream != 0 && std::none_of(live.begin(), live.end(), is_in_use)) {
      device->destroy_stream(streams[stream]);
      streams[stream] = device->create_stream();
    }
    if (step % 400 == 399) memory->trim();
  }
  for (const Live& old : live) {
    EXPECT_TRUE(is_all(*memory, {old.block}, old.bytes, old.value, streams[old.stream]));
    memory.free(old.block);
  }
  EXPECT_GT(failures, 0U);
  memory.free(memory.allocate(15_MiB, {}));
}

TEST_P(StreamPools, AStreamMayBeDestroyedBeforeItsBlocksAreFreed) {
  if (stand_in_driver() != nullptr) stand_in_driver()->set_reuses_streams(false);
  const Runtime memory(backend, GetParam());
  const Stream stream = device->create_stream();
  void* const block = memory.allocate(12_MiB, stream);
  memory->record_stream(block, stream);
  launch_late(block, 12_MiB, 1, stream);
  device->destroy_stream(stream);
  memory.free(block);

  void* const next = memory.allocate(14_MiB, {});
  backend->fill({next}, std::byte{2}, 14_MiB, {});
  backend->synchronize({});
  backend->synchronize_device();
  EXPECT_TRUE(is_all(*memory, {next}, 14_MiB, 2));
  memory.free(next);
}

TEST_P(StreamPools, ARecordedStreamOfAnotherDeviceIsWaitedFor) {
  BERTH_SKIP_WITHOUT("cuda:1");
  const Handle copy = make_allocator("cuda:1", "direct")->make_handle(12_MiB);
  const std::shared_ptr<Backend> far = make_backend("cuda:1");
  const Runtime memory(backend, GetParam());
  for (const Stream own : {Stream(), device->create_stream()}) {
    void* const block = memory.allocate(12_MiB, own);
    backend->fill({block}, std::byte{1}, 12_MiB, own);
    backend->synchronize(own);
    far->copy_between(*far, {*copy}, *backend, {block}, 12_MiB, {});
    memory.record_far_stream(block, *far);
    memory.free(block);

    void* const next = memory.allocate(12_MiB, own);
    backend->fill({next}, std::byte{2}, 12_MiB, own);
    backend->synchronize(own);
    std::byte last{};
    far->read(&last, {*copy, 12_MiB - 1}, 1, {});
    EXPECT_EQ(last, std::byte{1});
    memory.free(next);
  }
}

INSTANTIATE_TEST_SUITE_P(Cuda, StreamPools, policies_in_16_mib,
                         [](const auto& test) { return identifier(test.param); });

TEST_F(OnStandIn, WithRoomEachStreamKeepsItsMemoryWithNoEventAndNoWait) {
  for (const char* spec : {"paged", "caching"}) {
    const Runtime memory(backend, spec);
    const std::array streams{Stream(), device->create_stream(), device->create_stream()};
    const auto waits_and_events = [&] {
      return driver->calls("*Synchronize") + driver->calls("cuEventRecord") +
             driver->calls("cuStreamWaitEvent");
    };
    const std::size_t before = waits_and_events();
    std::map<void*, Stream> owners;
    for (const std::size_t bytes : {100_KiB, 3_MiB, 1_KiB, 9_MiB, 3_MiB, 1_KiB}) {
      for (const Stream stream : streams) {
        void* const block = memory.allocate(bytes, stream);
        EXPECT_EQ(owners.emplace(block, stream).first->second, stream) << spec;
        launch_late(block, bytes, 1, stream);
        memory.free(block);
      }
    }
    EXPECT_EQ(waits_and_events(), before) << spec;
    EXPECT_EQ(memory->stats().host_waits, 0U);
    memory->trim();
    EXPECT_EQ(memory->stats().reserved_bytes, 0U) << spec;
  }
}

TEST_F(Cuda, ATrimWaitsForAStreamThatTheAllocatorHasNeverSeen) {
  const Runtime memory(backend, "paged");
  const Handle copy = make_allocator(backend, "direct")->make_handle(4_MiB);
  const Stream reader = device->create_stream();
  void* const block = memory.allocate(4_MiB, {});
  backend->fill({block}, std::byte{1}, 4_MiB, {});
  backend->synchronize({});
  device->delay(reader);
  backend->copy({*copy}, {block}, 4_MiB, reader);
  memory.free(block);
  EXPECT_EQ(memory->trim(), 4_MiB);
  EXPECT_TRUE(is_all(*memory, {*copy}, 4_MiB, 1, reader));
}

TEST_F(OnStandIn, AFailedWaitForTheDeviceLosesNoPages) {
  const Runtime memory(backend, "paged");
  const Stream stream = device->create_stream();
  void* block = memory.allocate(8_MiB, stream);
  launch_late(block, 8_MiB, 1, stream);
  memory.free(block);
  driver->fail("cuCtxSynchronize", cu::unknown_error, 1);
  EXPECT_EQ(code_of([&] { return memory->trim(); }), ErrorCode::backend_failure);
  block = memory.allocate(4_MiB, stream);
  EXPECT_EQ(driver->used(0), memory->stats().reserved_bytes);
  memory.free(block);
}

TEST_F(OnStandIn, ARecordedBlockComesBackOnceThatStreamIsDone) {
  const Runtime memory(backend, "paged");
  const Stream recorded = device->create_stream();
  for (const Stream own : {Stream(), device->create_stream()}) {
    void* const block = memory.allocate(4_MiB, own);
    launch_late(block, 4_MiB, 1, own);
    memory->record_stream(block, recorded);
    memory.free(block);
    void* const other = memory.allocate(4_MiB, own);
    EXPECT_NE(other, block);
    backend->synchronize(recorded);
    void* const again = memory.allocate(4_MiB, own);
    EXPECT_EQ(again, block);
    memory.free(other);
    memory.free(again);
  }
  EXPECT_EQ(memory->stats().host_waits, 0U);
}

TEST_F(OnStandIn, StreamsThatComeAndGoLeaveLittleMemoryBehindAndSeldomWait) {
  const Runtime memory(backend, "paged");
  std::set<void*> used;
  for (int value = 0; value < 100; ++value) {
    const Stream stream = device->create_stream();
    const std::uint64_t waits = memory->stats().host_waits;
    void* const block = memory.allocate(4_MiB, stream);
    if (memory->stats().host_waits != waits) used.clear();
    EXPECT_TRUE(used.insert(block).second) << "it changed streams with no wait";
    launch_late(block, 4_MiB, value, stream);
    memory.free(block);
    device->destroy_stream(stream);
  }
  EXPECT_LE(memory->stats().peak_reserved_bytes, 68_MiB);
  EXPECT_LE(memory->stats().host_waits, 6U);
}

TEST_F(Cuda, StreamsBeyondTheLastPoolStillGetBlocksOfTheirOwn) {
  const Runtime memory(backend, "caching");
  std::vector<std::pair<void*, Stream>> blocks;
  for (int value = 0; value < 200; ++value) {
    const Stream stream = device->create_stream();
    void* const early = memory.allocate(1_KiB, stream);
    backend->fill({early}, std::byte{0xff}, 1_KiB, stream);
    blocks.emplace_back(memory.allocate(1_KiB, stream), stream);
    backend->fill({blocks.back().first}, static_cast<std::byte>(value), 1_KiB, stream);
    memory.free(early);
  }
  backend->synchronize_device();
  for (std::size_t value = 0; value < blocks.size(); ++value) {
    EXPECT_TRUE(is_all(*memory, {blocks[value].first}, 1_KiB, static_cast<int>(value))) << value;
    memory.free(blocks[value].first);
  }
}

TEST_F(Cuda, ASideStreamsBlockCannotBeBoundAndItsShortageReachesTheCallback) {
  const Runtime memory(backend, "paged:capacity=8MiB");
  const Stream stream = device->create_stream();
  void* block = memory.allocate(6_MiB, stream);
  Handle handle;
  EXPECT_EQ(code_of([&] { memory->bind(block, handle); }), ErrorCode::foreign_pointer);
  memory->set_pressure_callback([&](const Pressure& pressure) {
    memory.free(std::exchange(block, nullptr));
    return pressure.stream == stream && pressure.earlier_calls == 0;
  });
  memory.free(memory.allocate(6_MiB, stream));
  EXPECT_EQ(block, nullptr);
}

TEST_F(Cuda, TheLastLargeBlockIsReusedOnlyWhereThePolicyWouldPlaceIt) {
  const Runtime memory(backend, "paged");
  for (const Stream stream : {Stream(), device->create_stream()}) {
    void* const first = memory.allocate(4_MiB, stream);
    void* const wall = memory.allocate(2_MiB, stream);
    void* const last = memory.allocate(4_MiB, stream);
    memory.free(last);
    EXPECT_EQ(memory.allocate(4_MiB, stream), last);
    memory.free(last);
    EXPECT_EQ(memory.allocate(6_MiB, stream), last);
    memory.free(last);
    EXPECT_EQ(memory.allocate(4_MiB, stream), last);
    memory.free(last);
    memory.free(first);
    EXPECT_EQ(memory.allocate(4_MiB, stream), first);
    memory.free(wall);
    memory.free(first);
    memory.free(memory.allocate(4_MiB, stream));
    memory->trim();
    EXPECT_EQ(memory->stats().reserved_bytes, 0U);
  }
}

}  // namespace
}  // namespace berth::testing
