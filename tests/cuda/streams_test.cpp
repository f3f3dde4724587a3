#include <thread>

#include "tests/cuda/cuda_fixture.hpp"

namespace berth::testing {
namespace {

const Stream legacy(reinterpret_cast<void*>(cu::legacy_stream));
const Stream per_thread(reinterpret_cast<void*>(cu::per_thread_stream));

TEST_F(Cuda, ThePerThreadStreamIsThatOfTheThreadThatNamedIt) {
  for (const bool is_attached : {false, true}) {
    const auto memory = make_allocator(backend, "arena:capacity=1MiB");
    // Were the legacy stream to do the freeing, it would wait for every thread's by itself.
    const Stream busy = device->create_stream();
    memory->attach_stream(busy);
    memory->deallocate(memory->allocate(1, {.stream = busy}));
    void* block = nullptr;
    std::unique_ptr<Fence> end_of_its_work;
    std::thread([&] {
      if (is_attached) memory->attach_stream(per_thread);
      block = memory->allocate(1_MiB, {.stream = per_thread});
      launch_late(block, 1_MiB, 1, per_thread);
      end_of_its_work = backend->record(per_thread);
    }).join();

    memory->deallocate(block);
    const Handle next = memory->make_handle(1_MiB, {.stream = busy});
    backend->fill({next.pin(busy).get()}, std::byte{2}, 1_MiB, busy);
    backend->synchronize(busy);
    end_of_its_work->wait();
    EXPECT_TRUE(is_all(*memory, {*next}, 1_MiB, 2));
  }
}

TEST_F(Cuda, AnEditOnThePerThreadStreamMayEndOnAnotherThread) {
  std::array<int, 1> host{1};
  Buffer<int> buffer = Buffer<int>::wrap(host);
  const auto memory = make_allocator(backend, "caching");
  View<int> view;
  std::thread([&] {
    view = buffer.edit(memory, per_thread);
    launch_late(view.get(), sizeof(int), 0, per_thread);
  }).join();
  view.close();
  EXPECT_EQ(host[0], 0);
}

TEST_F(Cuda, ThePressureCallbackSeesTheCallersOwnHandle) {
  const auto memory = make_allocator(backend, "arena:capacity=1MiB");
  Stream seen;
  memory->set_pressure_callback(
      [&](const Pressure& pressure) { return std::exchange(seen, pressure.stream) == legacy; });
  EXPECT_EQ(memory->try_allocate(2_MiB, {.stream = per_thread}), nullptr);
  EXPECT_EQ(seen, per_thread);
}

TEST_F(Cuda, AStreamOfAnotherDeviceIsRefused) {
  BERTH_SKIP_WITHOUT("cuda:1");
  const Failure failure = failure_of(
      [&] { return make_allocator("cuda:1", "caching")->allocate(1, {.stream = device->create_stream()}); });
  EXPECT_EQ(failure.code, ErrorCode::invalid_argument);
  EXPECT_THAT(failure.message, HasSubstr("CUDA device 1"));
}

TEST_F(OnStandIn, DefaultAndAttachedStreamsFreeAndReuseWithNoDriverCall) {
  const auto memory = make_allocator(backend, "caching");
  const Stream attached = device->create_stream();
  memory->attach_stream(attached);
  const auto step = [&] {
    for (const Stream stream : {Stream(), attached}) {
      static_cast<void>(memory->make_handle(3_MiB, {.stream = stream}).pin(stream));
      memory->deallocate(memory->allocate(3000, {.stream = stream}));
    }
  };
  step();
  step();
  const std::size_t warm = driver->calls(nullptr);
  for (int i = 0; i < 100; ++i) step();
  EXPECT_EQ(driver->calls(nullptr), warm);
}

TEST_F(OnStandIn, TheLegacyHandleIsTheDefaultStream) {
  const auto memory = make_allocator(backend, "caching");
  const std::size_t before = driver->calls("cuEventRecord");
  memory->attach_stream(legacy);
  memory->deallocate(memory->allocate(1000, {.stream = legacy}));
  memory->detach_stream(legacy);
  memory->deallocate(memory->allocate(1000));
  EXPECT_EQ(driver->calls("cuEventRecord"), before);
}

class Capture : public Cuda {
 protected:
  /// Runs `body` while `stream` is being captured, and checks that the capture survives it and stays empty.
  template <class Body>
  void during_capture(Stream stream, Body body) {
    // Not by `cu::Current`, which would relax the capture's rules for this thread.
    CUctx_st* popped = nullptr;
    CUgraph_st* graph = nullptr;
    cu::driver().push_context(context->native());
    ASSERT_EQ(calls->begin_capture(native(stream), cu::global_capture), cu::success);
    body();
    ASSERT_EQ(calls->end_capture(native(stream), &graph), cu::success);
    std::size_t nodes = 0;
    EXPECT_EQ(calls->graph_nodes(graph, nullptr, &nodes), cu::success);
    EXPECT_EQ(nodes, 0U);
    calls->destroy_graph(graph);
    cu::driver().pop_context(&popped);
  }
};

TEST_F(Capture, ACapturingStreamIsRefusedAndOthersGoOn) {
  const auto memory = make_allocator(backend, "caching");
  const Stream captured = device->create_stream();
  const Stream other = device->create_stream();
  Buffer<int> buffer(memory, 1);
  const int value = 1;
  during_capture(captured, [&] {
    EXPECT_EQ(code_of([&] { return memory->allocate(1, {.stream = captured}); }),
              ErrorCode::capture_unsupported);
    EXPECT_EQ(code_of([&] { return buffer.pin(captured); }), ErrorCode::capture_unsupported);
    EXPECT_EQ(code_of([&] { copy(buffer, &value, 1, captured); }), ErrorCode::capture_unsupported);
    EXPECT_EQ(code_of([&] { memory->attach_stream(captured); }), ErrorCode::capture_unsupported);
    EXPECT_TRUE(memory->make_handle(64_MiB, {.stream = other, .zeroed = true}));
  });
  EXPECT_EQ(memory->stats().live_blocks, 1U);
}

TEST_F(Capture, ARebalanceOnACapturingAttachedStreamIsRefusedAndLosesNothing) {
  const auto memory = make_allocator(backend, "compacting:capacity=1MiB");
  const Stream captured = device->create_stream();
  memory->attach_stream(captured);
  std::vector<Handle> row = row_of_handles(*memory, 2, 1000);
  row[0].reset();
  during_capture(captured, [&] {
    EXPECT_EQ(code_of([&] { return memory->rebalance({.stream = captured}); }),
              ErrorCode::capture_unsupported);
  });
  EXPECT_EQ(memory->rebalance({.stream = captured}).moved_blocks, 1U);
  EXPECT_TRUE(row_is_intact(*memory, row));
}

TEST_F(Capture, APinDroppedDuringOneIsKeptForTheGraph) {
  const auto memory = make_allocator(backend, "compacting:capacity=1MiB");
  ErrorLog errors(*memory);
  const Stream captured = device->create_stream();
  std::vector<Handle> row = row_of_handles(*memory, 2, 1000);
  row[0].reset();
  Pin pin = row[1].pin(captured);
  during_capture(captured, [&] { pin.reset(); });
  EXPECT_THAT(errors.take(), ElementsAre(ErrorCode::capture_unsupported));
  EXPECT_EQ(memory->rebalance().skipped_pinned, 1U);
  EXPECT_TRUE(row_is_intact(*memory, row));
}

}  // namespace
}  // namespace berth::testing
