#include "tests/support/fake_device.hpp"
#include "tests/support/helpers.hpp"
#include "tests/support/test_device.hpp"

namespace berth::testing {
namespace {

enum class Kind : std::uint8_t { default_stream, attached, unattached };

class OnDevice : public ::testing::Test {
 protected:
  void start(const std::string& spec, const std::string& policy) {
    if (spec != "fake") {
      BERTH_SKIP_WITHOUT(spec);
    }
    backend = spec == "fake" ? std::make_shared<FakeDevice>() : make_backend(spec);
    device = TestDevice::of(backend);
    memory = make_allocator(backend, policy);
    all = memory->available();
  }

  [[nodiscard]] Stream make_stream(Kind kind) const {
    const Stream stream = kind == Kind::default_stream ? Stream() : device->create_stream();
    if (kind == Kind::attached) memory->attach_stream(stream);
    return stream;
  }

  /// Enqueues work that sets every byte.
  void launch(void* block, std::size_t bytes, int value, Stream stream) const {
    backend->fill({block}, static_cast<std::byte>(value), bytes, stream);
  }
  void launch(const Handle& handle, int value, Stream stream) const {
    launch(handle.pin(stream).get(), handle.size(), value, stream);
  }
  void launch_late(void* block, std::size_t bytes, int value, Stream stream) const {
    device->delay(stream);
    launch(block, bytes, value, stream);
  }
  void launch_late(const Handle& handle, int value, Stream stream) const {
    launch_late(handle.pin(stream).get(), handle.size(), value, stream);
  }

  /// Waits for `later` before `earlier`, the order in which a missing fence does harm.
  void finish_in_hostile_order(Stream later, Stream earlier) const {
    backend->synchronize(later);
    backend->synchronize(earlier);
  }

  [[nodiscard]] bool has(const Handle& handle, int value, Stream stream) const {
    return is_all(*memory, {handle.pin(stream).get()}, handle.size(), value, stream);
  }

  std::shared_ptr<Backend> backend;
  std::unique_ptr<TestDevice> device;
  std::shared_ptr<AllocatorInterface> memory;
  std::size_t all = 0;
};

/// A backend and a policy.
class AnyPolicy : public OnDevice, public ::testing::WithParamInterface<std::pair<std::string, std::string>> {
 protected:
  void SetUp() override { start(GetParam().first, GetParam().second + ":capacity=1MiB"); }
};

TEST_P(AnyPolicy, ABlockFreedOnOneStreamIsNotOverwrittenEarlyByAnother) {
  const std::array streams{Stream(), make_stream(Kind::attached), make_stream(Kind::attached),
                           make_stream(Kind::unattached), make_stream(Kind::unattached)};
  const auto results = make_allocator(backend, "direct");
  for (const Stream first : streams) {
    for (const Stream second : streams) {
      // The late work both reads the block and writes it.
      const Handle seen = results->make_handle(1000, {.stream = first});
      void* const raw = memory->allocate(all, {.stream = first});
      launch_late(raw, all, 1, first);
      backend->copy({seen.pin(first).get()}, {raw}, seen.size(), first);
      memory->deallocate(raw);
      const Handle next = memory->make_handle(all, {.stream = second});
      launch(next, 2, second);
      finish_in_hostile_order(second, first);
      EXPECT_TRUE(has(next, 2, second));
      EXPECT_TRUE(has(seen, 1, first));
    }
  }
}

TEST_P(AnyPolicy, AStreamThatWasUsedOnceAndDestroyedStrandsNoMemory) {
  for (int round = 0; round < 10; ++round) {
    const Stream once = make_stream(Kind::unattached);
    Handle handle = memory->make_handle(all, {.stream = once});
    launch_late(handle, 1, once);
    const std::unique_ptr<Fence> end_of_its_work = backend->record(once);
    if (round % 2 == 0) handle.reset();
    device->destroy_stream(once);
    handle.reset();

    const Stream successor = make_stream(Kind::unattached);  // Most likely with the same handle.
    handle = memory->make_handle(all, {.stream = successor});
    launch(handle, 2, successor);
    finish_in_hostile_order(successor, {});
    end_of_its_work->wait();
    EXPECT_TRUE(has(handle, 2, successor));
  }
  memory->trim();
  EXPECT_EQ(memory->available(), all);
}

TEST_P(AnyPolicy, PendingFreesAreCollectedBeforeARequestFails) {
  std::vector<Stream> streams;
  std::vector<void*> quarters;
  for (const Kind kind : {Kind::attached, Kind::attached, Kind::unattached, Kind::unattached})
    quarters.push_back(memory->allocate(all / 4, {.stream = streams.emplace_back(make_stream(kind))}));
  for (std::size_t i = 0; i < quarters.size(); ++i) {
    launch_late(quarters[i], all / 4, 1, streams[i]);
    memory->deallocate(quarters[i]);
  }
  memory->set_pressure_callback([](const Pressure& /*pressure*/) {
    ADD_FAILURE() << "the callback came before the pending frees";
    return false;
  });
  const Handle whole = memory->make_handle(all);
  launch(whole, 2, {});
  for (const Stream stream : streams) finish_in_hostile_order({}, stream);
  EXPECT_TRUE(has(whole, 2, {}));
}

std::vector<std::pair<std::string, std::string>> policies_on_devices() {
  std::vector<std::pair<std::string, std::string>> all{{"cuda", "cuda-async"}};
  for (const char* backend : {"fake", "opencl", "cuda"}) {
    for (const char* policy : {"direct", "caching", "arena", "compacting"}) all.emplace_back(backend, policy);
  }
  return all;
}

INSTANTIATE_TEST_SUITE_P(Devices, AnyPolicy, ::testing::ValuesIn(policies_on_devices()),
                         [](const auto& subject) {
                           return identifier(subject.param.second + "_on_" + subject.param.first);
                         });

/// A backend, and every pair of kinds of stream.
class TwoStreams : public OnDevice,
                   public ::testing::WithParamInterface<std::tuple<std::string, Kind, Kind>> {
 protected:
  void SetUp() override {
    start(std::get<0>(GetParam()), "compacting:capacity=4MiB");
    if (memory == nullptr) return;
    first = make_stream(std::get<1>(GetParam()));
    second = make_stream(std::get<2>(GetParam()));
  }

  Stream first;
  Stream second;
};

TEST_P(TwoStreams, ARecordedUseIsWaitedFor) {
  void* const raw = memory->allocate(all, {.stream = first});
  memory->record_stream(raw, second);
  launch_late(raw, all, 1, second);
  memory->deallocate(raw);
  const Handle next = memory->make_handle(all, {.stream = first});
  launch(next, 2, first);
  finish_in_hostile_order(first, second);
  EXPECT_TRUE(has(next, 2, first));
}

TEST_P(TwoStreams, APinWaitsForTheBlocksArrivalOnAnother) {
  device->delay(first);
  const Handle handle = memory->make_handle(1000, {.stream = first, .zeroed = true});
  launch(handle, 2, second);
  finish_in_hostile_order(second, first);
  EXPECT_TRUE(has(handle, 2, second));
}

TEST_P(TwoStreams, AMoveWaitsForAKernelWhosePinIsDropped) {
  std::vector<Handle> row = row_of_handles(*memory, 2, 1_MiB);
  launch_late(row[1], 1, first);
  row[0].reset();
  EXPECT_EQ(memory->rebalance({.stream = second}).moved_blocks, 1U);
  finish_in_hostile_order(second, first);
  EXPECT_TRUE(has(row[1], 1, second));
}

TEST_P(TwoStreams, AMoveWaitsForTheLastUserOfItsDestination) {
  std::vector<Handle> row = row_of_handles(*memory, 2, 1_MiB);
  launch_late(row[0], 1, first);
  row[0].reset();
  memory->rebalance({.stream = second});
  finish_in_hostile_order(second, first);
  EXPECT_TRUE(row_is_intact(*memory, row));
}

TEST_P(TwoStreams, PinsAndReuseWaitForAMove) {
  std::vector<Handle> row = row_of_handles(*memory, 2, 1_MiB);
  row[0].reset();
  device->delay(first);
  memory->rebalance({.stream = first});
  const Handle over_the_source = memory->make_handle(all - 1_MiB, {.stream = second});
  launch(over_the_source, 2, second);
  EXPECT_TRUE(holds(*memory, row[1].pin(second).get(), 1_MiB, 1, second));
}

TEST_P(TwoStreams, APinAloneWaitsForAMove) {
  std::vector<Handle> row = row_of_handles(*memory, 2, 1_MiB);
  row[0].reset();
  device->delay(first);
  memory->rebalance({.stream = first});
  EXPECT_TRUE(holds(*memory, row[1].pin(second).get(), 1_MiB, 1, second));
}

TEST_P(TwoStreams, ReallocateWaitsForTheOldBlocksUsers) {
  void* raw = memory->allocate(1000, {.stream = first});
  launch_late(raw, 1000, 1, first);
  raw = memory->reallocate(raw, 2000, {.stream = second});
  EXPECT_TRUE(is_all(*memory, {raw}, 1000, 1, second));
  memory->deallocate(raw);
}

const auto all_kinds = ::testing::Values(Kind::default_stream, Kind::attached, Kind::unattached);

std::string name_of(const ::testing::TestParamInfo<TwoStreams::ParamType>& subject) {
  const std::array<std::string, 3> kinds{"default", "attached", "unattached"};
  const auto& [backend, first, second] = subject.param;
  return kinds.at(static_cast<std::size_t>(first)) + "_" + kinds.at(static_cast<std::size_t>(second)) +
         "_on_" + backend;
}

INSTANTIATE_TEST_SUITE_P(Devices, TwoStreams,
                         ::testing::Combine(::testing::Values("fake", "opencl", "cuda"), all_kinds,
                                            all_kinds),
                         name_of);

}  // namespace
}  // namespace berth::testing
