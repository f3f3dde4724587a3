#include <unistd.h>

#include <array>
#include <cstdlib>
#include <functional>
#include <thread>

#include "tests/cuda/stand_in/rules_fixture.hpp"

// The other tests mean little unless the stand-in is as strict as it says.

namespace berth::testing {
namespace {

class StandIn : public OnStandIn {
 protected:
  void SetUp() override {
    OnStandIn::SetUp();
    if (IsSkipped()) return;
    memory = make_allocator(backend, "direct");
    block = memory->make_handle(1_KiB, {.zeroed = true});
    backend->synchronize({});
  }

  std::shared_ptr<AllocatorInterface> memory;
  Handle block;
};

TEST_F(StandIn, DeviceMemoryFaultsOnTheHost) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  auto* const bytes = static_cast<volatile char*>(*block);
  EXPECT_DEATH(bytes[0] = 1, "");
}

TEST_F(StandIn, TheStreamThatIsWaitedForRunsFirst) {
  const Stream earlier = device->create_stream();
  const Stream later = device->create_stream();
  backend->fill({*block}, std::byte{1}, 1_KiB, earlier);
  backend->fill({*block}, std::byte{2}, 1_KiB, later);
  EXPECT_TRUE(is_all(*memory, {*block}, 1_KiB, 2, later));
  EXPECT_TRUE(is_all(*memory, {*block}, 1_KiB, 1, earlier));
}

TEST_F(StandIn, ItRefusesWhatTheDocumentationForbids) {
  const cu::Address address = cu::address_of(*block);
  const Stream dead = device->create_stream();
  device->destroy_stream(dead);
  EXPECT_EQ(cu::driver().fill(address, 0, 1, nullptr), cu::invalid_context);
  const cu::Current cuda(*context);
  EXPECT_EQ(cuda->copy(address + 100, address, 101, nullptr), cu::invalid_value);
  EXPECT_EQ(cuda->fill(address + 1, 0, 1_KiB, nullptr), cu::invalid_value);
  EXPECT_EQ(cuda->fill(address, 0, 1, native(dead)), cu::invalid_handle);
  EXPECT_EQ(cuda->free(address + 256), cu::invalid_value);

  cu::Address busy = 0;
  EXPECT_EQ(cuda->allocate(&busy, 2_GiB), cu::out_of_memory);
  const std::shared_ptr<cu::Context> other = cu::Context::of(1);
  EXPECT_EQ(cu::Current(*other)->free(address), cu::invalid_value);
  EXPECT_EQ(driver->take_refusals(), 6U);
}

TEST_F(StandInRules, OthersHoldPartOfADeviceOfAnySize) {
  const std::size_t before = driver->used(0);
  driver->keep_addresses_only();
  driver->set_device_bytes(before + 80_GiB);
  driver->hold(0, 10_GiB);
  cu::Address address = 0;
  EXPECT_EQ(cuda->allocate(&address, 70_GiB + 1), cu::out_of_memory);
  address = allocate(70_GiB);
  EXPECT_EQ(free_bytes(*context), 0U);
  char byte = 1;
  cuda->fill(address, 7, 70_GiB, stream);
  cuda->copy(cu::address_of(&byte), address, 1, stream);
  cuda->synchronize(stream);
  EXPECT_EQ(byte, 0);
  cuda->free(address);
  EXPECT_EQ(driver->used(0), before);
  EXPECT_EQ(driver->peak(0), before + 70_GiB);
}

TEST_F(StandInRules, AStreamRunsItsLagBehindAndTheDeviceIsIdleOnceAllHaveRun) {
  driver->set_lag(2);
  int runs = 0;
  const auto count = [](void* counter) { ++*static_cast<int*>(counter); };
  for (int piece = 0; piece < 5; ++piece) calls->launch_on_host(stream, count, &runs);
  EXPECT_EQ(runs, 3);
  cuda->synchronize(nullptr);
  EXPECT_FALSE(driver->is_idle(0));
  cuda->synchronize_context();
  EXPECT_TRUE(driver->is_idle(0));
  EXPECT_EQ(runs, 5);
}

TEST_F(StandInRules, PagesAreClosedToEachDeviceUntilOpened) {
  const cu::Address pages = map_pages();
  expect_refusal(cuda->fill(pages, 1, 1, stream), cu::invalid_value);
  cuda->set_access(pages, 8_MiB, both_devices.data(), 1);
  EXPECT_TRUE(driver->can_reach(0, pointer(pages)));
  EXPECT_FALSE(driver->can_reach(1, pointer(pages)));

  const std::shared_ptr<cu::Context> second = cu::Context::of(1);
  const cu::Current on_second(*second);
  expect_refusal(cuda->copy(pages, pages + 4_MiB, 1, nullptr), cu::invalid_value);
  driver->set_can_be_peers(false);
  int can = 1;
  cuda->can_access_peer(&can, 1, 0);
  EXPECT_EQ(can, 0);
  expect_refusal(cuda->set_access(pages, 8_MiB, both_devices.data(), 2), cu::invalid_device);
  expect_refusal(calls->enable_peer(context->native(), 0), cu::peer_access_unsupported);
  driver->set_can_be_peers(true);
  cuda->set_access(pages, 8_MiB, both_devices.data(), 2);
  EXPECT_EQ(cuda->copy(pages, pages + 4_MiB, 1, nullptr), cu::success);
  expect_refusal(cuda->unmap(pages, 8_MiB), cu::illegal_address);
  cuda->synchronize(nullptr);
  expect_refusal(cuda->unmap(pages, 4_MiB), cu::invalid_value);
  unmap_pages(pages);
}

TEST_F(StandInRules, AKernelFaultsOnAPeersMemoryUntilItIsOpened) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const auto store_from_second_device = [&] {
    const cu::Address block = allocate(8);
    const cu::Address pages = map_pages();
    cuda->set_access(pages, 2_MiB, both_devices.data(), 2);
    cuda->set_access(pages + 2_MiB, 6_MiB, both_devices.data(), 1);
    const std::shared_ptr<cu::Context> second = cu::Context::of(1);
    const cu::Current on_second(*second);
    EXPECT_FALSE(driver->can_reach(1, pointer(block)));
    calls->enable_peer(context->native(), 0);
    EXPECT_EQ(store_by_kernel(block), cu::success);
    EXPECT_EQ(store_by_kernel(pages), cu::success);
    expect_refusal(store_by_kernel(pages + 2_MiB), cu::illegal_address);
    std::_Exit(HasFailure() ? 1 : 0);
  };
  EXPECT_EXIT(store_from_second_device(), ::testing::ExitedWithCode(0), "closed to its device");
}

class StandInGraphs : public StandInRules {
 protected:
  /// Returns the result of ending the capture, and keeps the graph if there is one.
  cu::Result capture(int mode, const std::function<void()>& body) {
    EXPECT_EQ(calls->begin_capture(stream, mode), cu::success);
    body();
    CUgraph_st* graph = nullptr;
    const cu::Result result = calls->end_capture(stream, &graph);
    if (result != cu::success) return result;
    calls->graph_nodes(graph, nullptr, &nodes);
    if (executable != nullptr) calls->destroy_executable(executable);
    calls->instantiate_graph(&executable, graph, 0);
    return calls->destroy_graph(graph);
  }

  void expect_to_spoil(const std::function<cu::Result()>& call, cu::Result expected) {
    EXPECT_EQ(capture(cu::global_capture, [&] { expect_refusal(call(), expected); }),
              cu::capture_invalidated);
  }

  CUgraphExec_st* executable = nullptr;
  std::size_t nodes = 0;
};

TEST_F(StandInGraphs, EachLaunchUsesThePagesThatAreMappedThen) {
  const cu::Address pages = map_pages();
  cuda->set_access(pages, 8_MiB, both_devices.data(), 1);
  ASSERT_EQ(capture(cu::global_capture, [&] { cuda->copy(pages + 2_MiB, pages, 1, stream); }), cu::success);
  EXPECT_EQ(nodes, 1U);
  EXPECT_TRUE(driver->is_idle(0));
  for (const unsigned char value : std::array<unsigned char, 2>{1, 2}) {
    EXPECT_EQ(cuda->unmap(pages, 2_MiB), cu::success);
    expect_refusal(calls->launch_graph(executable, stream), cu::invalid_value);
    cuda->release_page(map_open_page(pages, create_page()));
    cuda->fill(pages, value, 1, stream);
    EXPECT_EQ(calls->launch_graph(executable, stream), cu::success);
    EXPECT_EQ(byte_at(pages + 2_MiB), value);
  }
  unmap_pages(pages);
  expect_refusal(calls->launch_graph(executable, stream), cu::invalid_value);
}

TEST_F(StandInGraphs, AStreamJoinsByAnEventAndMustBeWaitedFor) {
  CUstream_st* const side = native(device->create_stream());
  const cu::Address block = allocate(1);
  CUevent_st* event = nullptr;
  cuda->create_event(&event, 0);
  const auto fork = [&] {
    cuda->record_event(event, stream);
    cuda->wait_for_event(side, event, 0);
    cuda->fill(block, 7, 1, side);
    cuda->record_event(event, side);
  };
  expect_refusal(capture(cu::global_capture, fork), cu::capture_unjoined);
  const auto fork_and_join = [&] {
    fork();
    cuda->wait_for_event(stream, event, 0);
  };
  ASSERT_EQ(capture(cu::global_capture, fork_and_join), cu::success);
  calls->launch_graph(executable, stream);
  EXPECT_EQ(byte_at(block), 7);
  expect_refusal(cuda->query_event(event), cu::captured_event);

  cuda->record_event(event, side);
  expect_to_spoil([&] { return cuda->wait_for_event(stream, event, 0); }, cu::capture_isolation);
  cuda->destroy_event(event);
  cuda->free(block);
}

TEST_F(StandInGraphs, SomeCallsSpoilACaptureEvenInRelaxedMode) {
  unsigned long long id = 0;
  unsigned flags = 0;
  expect_to_spoil([&] { return cuda->synchronize_context(); }, cu::capture_unsupported);
  expect_to_spoil([&] { return cuda->synchronize(stream); }, cu::capture_unsupported);
  expect_to_spoil([&] { return cuda->stream_id(stream, &id); }, cu::capture_unsupported);
  expect_to_spoil([&] { return calls->stream_flags(stream, &flags); }, cu::capture_unsupported);
}

TEST_F(StandInGraphs, TheModesDecideWhetherAWaitForAnotherStreamSpoilsACapture) {
  CUstream_st* const other = native(device->create_stream());
  const auto wait_in = [&](int mode) {
    cuda->swap_capture_mode(&mode);
    cuda->synchronize(other);
    cuda->swap_capture_mode(&mode);
  };
  const auto wait_elsewhere_in = [&](int mode) {
    std::thread([&] {
      const cu::Current also_current(*context);
      wait_in(mode);
    }).join();
  };
  expect_refusal(capture(cu::global_capture, [&] { wait_elsewhere_in(cu::global_capture); }),
                 cu::capture_invalidated);
  expect_refusal(capture(cu::thread_local_capture, [&] { wait_in(cu::thread_local_capture); }),
                 cu::capture_invalidated);
  EXPECT_EQ(capture(cu::global_capture, [&] { wait_in(cu::relaxed_capture); }), cu::success);
  EXPECT_EQ(capture(cu::global_capture, [&] { wait_elsewhere_in(cu::thread_local_capture); }), cu::success);
  EXPECT_EQ(capture(cu::thread_local_capture, [&] { wait_elsewhere_in(cu::global_capture); }), cu::success);
  EXPECT_EQ(capture(cu::relaxed_capture, [&] { wait_in(cu::global_capture); }), cu::success);
}

TEST_F(StandInRules, AnImportedPageSharesItsContentsAndTakesNoBytes) {
  cu::Address start = 0;
  cuda->reserve_addresses(&start, 4_MiB, 0, 0, 0);
  int descriptor = -1;
  const cu::Page plain = create_page();
  EXPECT_EQ(cuda->export_page(&descriptor, plain, cu::as_descriptor, 0), cu::invalid_value);
  cuda->release_page(plain);

  const cu::Page page = map_open_page(start, create_page({.handle_types = cu::as_descriptor}));
  const std::size_t used = driver->used(0);
  cuda->fill(start, 1, 1, stream);
  cuda->synchronize(stream);
  ASSERT_EQ(cuda->export_page(&descriptor, page, cu::as_descriptor, 0), cu::success);
  cu::Page imported = 0;
  void* const handle = pointer(static_cast<cu::Address>(descriptor));
  ASSERT_EQ(cuda->import_page(&imported, handle, cu::as_descriptor), cu::success);
  EXPECT_EQ(close(descriptor), 0);
  cuda->release_page(map_open_page(start + 2_MiB, imported));
  expect_refusal(cuda->import_page(&imported, handle, cu::as_descriptor), cu::invalid_value);
  EXPECT_EQ(driver->used(0), used);
  EXPECT_EQ(byte_at(start + 2_MiB), 1);
  cuda->fill(start + 2_MiB, 2, 1, stream);
  EXPECT_EQ(byte_at(start), 2);

  cuda->unmap(start, 2_MiB);
  cuda->release_page(page);
  cuda->release_page(map_open_page(start, create_page()));
  cuda->fill(start, 3, 1, stream);
  EXPECT_EQ(byte_at(start + 2_MiB), 2);
  cuda->unmap(start, 4_MiB);
  cuda->free_addresses(start, 4_MiB);
}

TEST_F(StandInRules, AFeatureThatTheDeviceLacksIsRefused) {
  const cu::PageProperties for_rdma{.is_rdma_capable = 1};
  for (const cu::PageProperties& properties : {for_rdma, cu::PageProperties()}) {
    const cu::Address pages = map_pages(properties);
    EXPECT_EQ(driver->is_rdma_capable(pointer(pages)), properties.is_rdma_capable != 0);
    unmap_pages(pages);
  }
  for (const int attribute : {cu::can_rdma_pages, cu::can_prefetch, cu::has_pools})
    driver->set_attribute(0, attribute, 0);
  EXPECT_FALSE(context->has(cu::has_pools));
  cu::Page page = 0;
  cu::Address address = 0;
  expect_refusal(cuda->create_page(&page, 2_MiB, &for_rdma, 0), cu::invalid_value);
  expect_refusal(calls->malloc_async(&address, 1, stream), cu::not_supported);
  cuda->allocate_managed(&address, 1, cu::attach_global);
  expect_refusal(cuda->prefetch(address, 1, 0, stream), cu::not_supported);
  cuda->free(address);
  driver->set_attribute(0, cu::can_map_pages, 0);
  expect_refusal(cuda->reserve_addresses(&address, 2_MiB, 0, 0, 0), cu::not_supported);
}

TEST_F(StandInRules, APoolKeepsAFreeForItsStreamUntilTheHostHasWaited) {
  driver->set_lag(0);
  const std::size_t before = driver->used(0);
  cu::Address address = 0;
  for (int round = 0; round < 2; ++round) {
    ASSERT_EQ(cuda->allocate_async(&address, 600_MiB, pool, stream), cu::success);
    cuda->free_async(address, stream);
  }
  EXPECT_EQ(cuda->allocate_async(&address, 600_MiB, pool, nullptr), cu::out_of_memory);
  cuda->trim_pool(pool, 0);
  EXPECT_EQ(driver->used(0), before + 600_MiB);
  cuda->synchronize(stream);
  cuda->trim_pool(pool, 0);
  EXPECT_EQ(driver->used(0), before);
}

TEST_F(StandInRules, ADeadHandleIsRefusedThoughOthersAreMadeAfterIt) {
  std::array<CUevent_st*, 2> events{};
  cuda->create_event(&events.front(), 0);
  cuda->destroy_event(events.front());
  cuda->create_event(&events.back(), 0);
  expect_refusal(cuda->query_event(events.front()), cu::invalid_handle);
  cuda->destroy_event(events.back());

  const cu::PageProperties properties;
  std::array<cu::Page, 2> pages{};
  cuda->create_page(&pages.front(), 2_MiB, &properties, 0);
  cuda->release_page(pages.front());
  cuda->create_page(&pages.back(), 2_MiB, &properties, 0);
  expect_refusal(cuda->release_page(pages.front()), cu::invalid_handle);
  cuda->release_page(pages.back());
}

TEST_F(StandInRules, AStreamsHandleIsReusedWithANewIdUnlessThatIsTurnedOff) {
  std::array<unsigned long long, 2> ids{};
  std::thread([&] { EXPECT_EQ(cuda->stream_id(stream, &ids.front()), cu::success); }).join();
  device->destroy_stream(stream);
  ASSERT_EQ(native(device->create_stream()), stream);
  cuda->stream_id(stream, &ids.back());
  EXPECT_NE(ids.front(), ids.back());

  driver->set_reuses_streams(false);
  device->destroy_stream(stream);
  EXPECT_NE(native(device->create_stream()), stream);
  expect_refusal(cuda->stream_id(stream, &ids.back()), cu::invalid_handle);
}

TEST_F(StandInRules, AHostFunctionMayNotCallTheDriver) {
  cu::Result result = cu::success;
  const auto call = [](void* outcome) {
    *static_cast<cu::Result*>(outcome) = cu::driver().synchronize_context();
  };
  calls->launch_on_host(stream, call, &result);
  cuda->synchronize(stream);
  expect_refusal(result, cu::not_permitted);
}

TEST_F(StandInRules, AResetEndsAllThatTheContextOwns) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const auto reset = [&] {
    const cu::Address address = allocate(1_MiB);
    CUevent_st* event = nullptr;
    cuda->create_event(&event, 0);
    CUmod_st* module = nullptr;
    cuda->load_module(&module, "\177ELF");
    std::array<unsigned long long, 2> ids{};
    cuda->context_id(context->native(), &ids.front());

    calls->reset_context(0);
    EXPECT_EQ(driver->used(0), 0U);
    EXPECT_EQ(cuda->context_id(context->native(), &ids.back()), cu::context_is_destroyed);
    expect_refusal(cuda->synchronize(nullptr), cu::context_is_destroyed);

    CUctx_st* revived = nullptr;
    cuda->retain_context(&revived, 0);
    EXPECT_EQ(cuda->context_id(revived, &ids.back()), cu::success);
    EXPECT_NE(ids.front(), ids.back());
    expect_refusal(cuda->free(address), cu::invalid_value);
    expect_refusal(cuda->query_event(event), cu::invalid_handle);
    expect_refusal(cuda->unload_module(module), cu::invalid_handle);
    expect_refusal(cuda->synchronize(stream), cu::invalid_handle);
    std::_Exit(HasFailure() ? 1 : 0);
  };
  EXPECT_EXIT(reset(), ::testing::ExitedWithCode(0), "a dead context");
}

TEST_F(StandInRules, TheLastReleaseEndsAContext) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const auto release = [&] {
    CUctx_st* second = nullptr;
    cuda->retain_context(&second, 1);
    cuda->push_context(second);
    static_cast<void>(allocate(1_MiB));
    cuda->release_context(1);
    EXPECT_EQ(driver->used(1), 0U);
    expect_refusal(cuda->push_context(second), cu::invalid_context);
    std::_Exit(HasFailure() ? 1 : 0);
  };
  EXPECT_EXIT(release(), ::testing::ExitedWithCode(0), "a dead context");
}

TEST(StandInFault, WorkOnMemoryThatIsGoneIsFatalToItsContext) {
  BERTH_SKIP_WITHOUT("cuda");
  if (stand_in_driver() == nullptr) GTEST_SKIP() << "this needs the stand-in driver";
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const auto free_too_early = [] {
    const std::shared_ptr<cu::Context> context = cu::Context::of(0);
    const cu::Current cuda(*context);
    cu::Address address = 0;
    cuda->allocate(&address, 1000);
    cuda->fill(address, 0, 1000, nullptr);
    cuda->free(address);
    const bool is_fatal = cuda->synchronize(nullptr) == cu::illegal_address &&
                          cuda->allocate(&address, 1) == cu::illegal_address;
    std::_Exit(is_fatal ? 0 : 1);
  };
  EXPECT_EXIT(free_too_early(), ::testing::ExitedWithCode(0), "enqueued work still uses");
}

}  // namespace
}  // namespace berth::testing
