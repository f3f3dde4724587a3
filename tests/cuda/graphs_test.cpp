#include "core/internal/allocator_access.hpp"
#include "core/internal/runtime_access.hpp"
#include "tests/cuda/cuda_fixture.hpp"

// Graphs that are captured with the blocks of a named pool.

namespace berth::testing {
namespace {

class Graphs : public Cuda {
 protected:
  using Graph = std::shared_ptr<CUgraphExec_st>;

  void SetUp() override {
    Cuda::SetUp();
    if (IsSkipped()) return;
    // Not by `cu::Current`, which would relax the capture's rules for this thread.
    cu::driver().push_context(context->native());
    stream = device->create_stream();
  }
  void TearDown() override {
    CUctx_st* popped = nullptr;
    if (!IsSkipped()) cu::driver().pop_context(&popped);
  }

  template <class Body>
  [[nodiscard]] Graph capture(Body body) {
    CUgraph_st* graph = nullptr;
    CUgraphExec_st* executable = nullptr;
    cu::check(calls->begin_capture(native(stream), cu::global_capture), "cuStreamBeginCapture");
    body();
    cu::check(calls->end_capture(native(stream), &graph), "cuStreamEndCapture");
    cu::check(calls->instantiate_graph(&executable, graph, 0), "cuGraphInstantiate");
    calls->destroy_graph(graph);
    return {executable, calls->destroy_executable};
  }

  /// A new block on `on`, with the bytes of `from`.
  [[nodiscard]] static void* copy_of(AllocatorInterface& memory, void* from, Stream on,
                                     AllocateOptions options = {}) {
    options.stream = on;
    void* const block = memory.allocate(size, options);
    cu::check(cu::driver().copy(cu::address_of(block), cu::address_of(from), size, native(on)),
              "cuMemcpyAsync");
    return block;
  }

  static void order(Stream later, Stream earlier) {
    CUevent_st* event = nullptr;
    cu::check(cu::driver().create_event(&event, cu::event_without_timing), "cuEventCreate");
    cu::check(cu::driver().record_event(event, native(earlier)), "cuEventRecord");
    cu::check(cu::driver().wait_for_event(native(later), event, 0), "cuStreamWaitEvent");
    cu::driver().destroy_event(event);
  }

  [[nodiscard]] bool replays_rightly(AllocatorInterface& memory, const Graph& graph, void* source,
                                     void* result, int value) {
    backend->fill({source}, static_cast<std::byte>(value), size, stream);
    cu::check(calls->launch_graph(graph.get(), native(stream)), "cuGraphLaunch");
    return is_all(memory, {result}, size, value, stream);
  }

  static constexpr std::size_t size = 3_MiB;
  Stream stream;
};

class GraphsUnder : public Graphs, public ::testing::WithParamInterface<std::tuple<const char*, bool>> {};

TEST_P(GraphsUnder, AReplayIsRightAfterOtherBlocksATrimAndASleep) {
  const auto [policy, is_attached] = GetParam();
  const auto memory = make_allocator(backend, policy);
  ErrorLog errors(*memory);
  if (is_attached) memory->attach_stream(stream);
  void* const source = memory->allocate(size, {.stream = stream});
  void* result = nullptr;
  const Graph graph = capture([&] {
    const PoolScope scope = memory->pool("graph");
    void* const first = copy_of(*memory, source, stream);
    void* const second = copy_of(*memory, first, stream);
    memory->record_stream(first, stream);
    memory->deallocate(first);
    result = copy_of(*memory, second, stream);
    memory->deallocate(second);
    EXPECT_EQ(result, first);
  });
  EXPECT_TRUE(memory->pool_stats("graph").keeps_pages);

  for (const int value : {1, 2}) {
    void* const other = memory->allocate(2 * size, {.stream = stream, .pool = "graph"});
    backend->fill({other}, std::byte{9}, 2 * size, stream);
    EXPECT_TRUE(replays_rightly(*memory, graph, source, result, value));
    EXPECT_TRUE(is_all(*memory, {other}, 2 * size, 9, stream));
    memory->deallocate(other);
    memory->trim();
    memory->sleep("graph");
    EXPECT_EQ(memory->pool_stats("graph").reserved_bytes, 0U);
    memory->wake();
    detail::verify_bookkeeping(*memory);
  }
  memory->deallocate(source);
  memory->deallocate(result);
  memory->pool("graph", {.keep_pages = false}).reset();
  memory->trim();
  EXPECT_EQ(memory->stats().reserved_bytes, 0U);
  EXPECT_THAT(errors.take(), IsEmpty());
}

INSTANTIATE_TEST_SUITE_P(Policies, GraphsUnder,
                         ::testing::Combine(::testing::Values("paged", "caching", "direct"),
                                            ::testing::Bool()));

TEST_F(Graphs, ABlockThatASecondStreamUsesIsReusedOnlyAfterTheScope) {
  const auto memory = make_allocator(backend, "paged");
  const Stream side = device->create_stream();
  void* const source = memory->allocate(size);
  backend->synchronize({});
  void* shared = nullptr;
  void* result = nullptr;
  const Graph graph = capture([&] {
    const PoolScope scope = memory->pool("graph");
    shared = copy_of(*memory, source, stream);
    order(side, stream);
    result = copy_of(*memory, shared, side);
    memory->record_stream(shared, side);
    memory->deallocate(shared);
    void* const next = memory->allocate(size, {.stream = stream});
    EXPECT_NE(next, shared);
    memory->deallocate(next);
    order(stream, side);
  });
  EXPECT_TRUE(replays_rightly(*memory, graph, source, result, 1));
  static_cast<void>(capture([&] {
    void* const again = copy_of(*memory, source, stream, {.pool = "graph"});
    EXPECT_EQ(again, shared);
    order(side, stream);
    EXPECT_EQ(code_of([&] { memory->record_stream(again, side); }), ErrorCode::capture_unsupported);
    order(stream, side);
    memory->deallocate(again);
  }));
  for (void* const block : {source, result}) memory->deallocate(block);
}

TEST_F(Graphs, WithinItsScopeNothingSpoilsACapture) {
  for (const char* const policy :
       {"paged:capacity=32MiB", "caching:capacity=32MiB", "direct:capacity=32MiB"}) {
    SCOPED_TRACE(policy);
    const auto memory = make_allocator(backend, policy);
    ErrorLog errors(*memory);
    void* const source = memory->allocate(size);
    void* const outside = memory->allocate(8_MiB);
    void* const growing = memory->allocate(2_MiB, {.reserve = 8_MiB});
    backend->synchronize({});
    void* result = nullptr;
    const Graph graph = capture([&] {
      const PoolScope scope = memory->pool("graph");
      result = copy_of(*memory, source, stream);
      memory->deallocate(outside);
      memory->deallocate(growing);
      EXPECT_EQ(memory->trim(), 0U);
      EXPECT_EQ(memory->try_allocate(40_MiB, {.stream = stream}), nullptr);
      EXPECT_EQ(code_of([&] { return memory->sleep(); }), ErrorCode::capture_unsupported);
      EXPECT_EQ(code_of([&] { return memory->make_handle(1, {.stream = stream}); }),
                ErrorCode::capture_unsupported);
      EXPECT_EQ(code_of([&] { memory->record_stream(source, stream); }), ErrorCode::capture_unsupported);
    });
    EXPECT_TRUE(replays_rightly(*memory, graph, source, result, 1));
    memory->deallocate(memory->allocate(20_MiB));
    for (void* const block : {source, result}) memory->deallocate(block);
    EXPECT_THAT(errors.take(), IsEmpty());
  }
}

TEST_F(Graphs, APoolWithoutPagesRefusesAndSaysWhy) {
  for (const auto& [policy, reason] :
       {std::pair("arena:capacity=8MiB", "whole capacity"), std::pair("paged:check=on", "'check'")}) {
    const auto memory = make_allocator(backend, policy);
    const auto allocate = [&] { return memory->allocate(1, {.stream = stream, .pool = "graph"}); };
    static_cast<void>(capture(
        [&, reason = reason] { EXPECT_THAT(allocate, ::testing::ThrowsMessage<Error>(HasSubstr(reason))); }));
  }
}

TEST_F(Graphs, ABlockCanBePutBackOnlyWhereItsPoolHasRoom) {
  const auto memory = make_allocator(backend, "paged");
  ErrorLog errors(*memory);
  memory->pool("graph", {.keep_pages = true}).reset();
  const auto take = [&](std::size_t bytes, void* at) {
    return static_cast<std::byte*>(detail::allocate_for_graph(*memory, bytes, "graph", stream, at));
  };
  std::byte* const start = take(4_MiB, nullptr);
  memory->deallocate(start);
  EXPECT_EQ(take(2_MiB, start + 1_MiB), start + 1_MiB);
  for (std::byte* const taken : {start, start + 2_MiB, start + 3_MiB, start + 1, start - 1_GiB})
    EXPECT_EQ(code_of([&] { return take(2_MiB, taken); }), ErrorCode::invalid_argument);
  detail::verify_bookkeeping(*memory);
  memory->deallocate(start + 1_MiB);
}

}  // namespace
}  // namespace berth::testing
