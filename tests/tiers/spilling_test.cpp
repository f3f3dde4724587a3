#include <cstring>
#include <future>
#include <thread>

#include <berth/berth.h>

#include "core/internal/allocator_access.hpp"
#include "tests/support/fake_device.hpp"
#include "tests/support/test_device.hpp"
#include "tests/tiers/tiers.hpp"

namespace berth::testing {
namespace {

/// A backend and its tiers.
class EachTier : public ::testing::TestWithParam<std::tuple<std::string, std::string>> {
 protected:
  void SetUp() override {
    const auto& [spec, tiers] = GetParam();
    if (spec != "fake") {
      BERTH_SKIP_WITHOUT(spec);
    }
    if (tiers == "opencl") {
      BERTH_SKIP_WITHOUT(tiers);
    }
    backend = spec == "fake" ? std::make_shared<FakeDevice>() : make_backend(spec);
    memory = make_allocator(backend, tiered_spec(3, "tiers=" + tiers));
  }

  std::shared_ptr<Backend> backend;
  std::shared_ptr<AllocatorInterface> memory;
};

TEST_P(EachTier, HoldsFourTimesTheCapacityAndWritesABlockThatIsOnlyReadOnce) {
  std::vector<Handle> row = filled_handles(*memory, 12);
  for (int pass = 0; pass < 3; ++pass) {
    for (std::size_t i = 0; i < row.size(); ++i)
      EXPECT_TRUE(holds(*memory, row[i].pin(Access::read).get(), tier_block, i)) << i;
  }
  memory->rebalance({.free_bytes = unlimited});
  EXPECT_EQ(memory->stats().spilled_bytes, 12 * tier_block);
  EXPECT_LE(memory->stats().peak_reserved_bytes, memory->snapshot().capacity);

  fill(*memory, row[0].pin().get(), tier_block, 99);
  memory->rebalance({.free_bytes = unlimited});
  EXPECT_EQ(memory->stats().spilled_bytes, 13 * tier_block);
  EXPECT_TRUE(holds(*memory, row[0], 99));
  row.clear();
  EXPECT_EQ(memory->snapshot().tiers.at(0).held_bytes, 0U);
}

TEST_P(EachTier, ASpillWaitsForAKernelAndAPinOnAnotherStreamForTheReturn) {
  const std::unique_ptr<TestDevice> device = TestDevice::of(backend);
  if (device == nullptr) GTEST_SKIP() << "it has no streams";
  const std::array streams{device->create_stream(), device->create_stream(), device->create_stream()};
  memory->attach_stream(streams[0]);
  std::vector<Handle> row;
  for (std::size_t i = 0; i < 9; ++i) {
    const Stream stream = streams.at(i % 3);
    row.push_back(memory->make_handle(tier_block, {.stream = stream}));
    device->delay(stream);
    backend->fill({row[i].pin(stream).get()}, static_cast<std::byte>(i), tier_block, stream);
  }
  for (std::size_t i = 0; i < 9; ++i) {
    i % 2 == 0 ? row[i].prefetch() : row[i].pin(streams.at(i % 3), Access::read).reset();
    const Stream other = streams.at((i + 1) % 3);
    EXPECT_TRUE(
        is_all(*memory, {row[i].pin(other, Access::read).get()}, tier_block, static_cast<int>(i), other))
        << i;
  }
  row.clear();
  memory.reset();
}

TEST_P(EachTier, APrefetchNeedsNoPinAndItsBlockMayBeFreedOnTheWay) {
  std::vector<Handle> row = filled_handles(*memory, 9);
  row[0].prefetch();
  while (!row[0].is_resident()) std::this_thread::yield();
  for (std::size_t i = 1; i < 5; ++i) {
    row[i].prefetch();
    row[i].reset();
  }
  EXPECT_TRUE(row_is_intact(*memory, row));
  row[5].prefetch();
  row.clear();
  EXPECT_EQ(memory->stats().live_bytes, 0U);
  EXPECT_NO_THROW(memory->make_handle(3 * tier_block).reset());
}

TEST_P(EachTier, SleepsWithNothingReservedAndWakesAtAPin) {
  const std::vector<Handle> row = filled_handles(*memory, 3);
  EXPECT_EQ(memory->rebalance({.free_bytes = 1}).freed_bytes, tier_block);
  EXPECT_EQ(residence_of(row), ".##");
  EXPECT_EQ(memory->rebalance({.free_bytes = unlimited}).freed_bytes, 2 * tier_block);
  memory->trim();
  EXPECT_EQ(memory->stats().reserved_bytes, 0U);
  EXPECT_EQ(memory->stats().nonresident_bytes, 3 * tier_block);
  EXPECT_TRUE(row_is_intact(*memory, row));
  EXPECT_EQ(memory->stats().restored_bytes, 3 * tier_block);
}

INSTANTIATE_TEST_SUITE_P(All, EachTier,
                         ::testing::Combine(::testing::Values("host", "fake", "opencl", "cuda"),
                                            ::testing::Values("pinned", "opencl", "lz4", "zstd", "file")),
                         [](const auto& each) {
                           return std::get<0>(each.param) + "_to_" + std::get<1>(each.param);
                         });

class Tiered : public ::testing::Test {
 protected:
  std::shared_ptr<AllocatorInterface> memory = make_allocator("host", tiered_spec(4, "tiers=host"));
};

TEST_F(Tiered, ALoopThatIsALittleTooLargeKeepsMostOfItsBlocks) {
  for (const int pins_in_a_row : {1, 6}) {
    memory = make_allocator("sim", tiered_spec(16, "tiers=host"));
    const std::vector<Handle> row = filled_handles(*memory, 20);
    std::uint64_t when_warm = 0;
    for (int pass = 0; pass < 13; ++pass) {
      if (pass == 3) when_warm = memory->stats().restored_bytes;
      for (const Handle& layer : row) {
        for (int i = 0; i < pins_in_a_row; ++i) layer.pin(Access::read).reset();
      }
    }
    // No rule can restore fewer than 4 in a pass, and LRU restores all 20.
    EXPECT_LE((memory->stats().restored_bytes - when_warm) / tier_block, 10 * 5U) << pins_in_a_row;
  }
}

TEST_F(Tiered, ActivationsThatAreUsedLastInFirstOutGoOnceAndOldestFirst) {
  for (std::size_t step = 1; step <= 3; ++step) {
    std::vector<Handle> saved = filled_handles(*memory, 10);
    EXPECT_EQ(residence_of(saved), "......####");
    for (; !saved.empty(); saved.pop_back()) EXPECT_TRUE(holds(*memory, saved.back(), saved.size() - 1));
    EXPECT_EQ(memory->stats().spilled_bytes, step * 6 * tier_block);
  }
}

TEST_F(Tiered, ALargeColdBlockSparesTheSmallOnesBeforeIt) {
  const Handle small = memory->make_handle(20_KiB);
  const Handle large = memory->make_handle(3 * tier_block);
  const Handle next = memory->make_handle(2 * tier_block);
  EXPECT_TRUE(small.is_resident() && !large.is_resident());
}

TEST_F(Tiered, HintsChooseWhatGoes) {
  std::vector<Handle> row = filled_handles(*memory, 4);
  row[0].hint(Hint::keep_resident);
  row[3].hint(Hint::cold);
  row.push_back(memory->make_handle(2 * tier_block));
  EXPECT_EQ(residence_of(row), "#.#.#");
  EXPECT_THAT(failure_of([&] { return memory->make_handle(4 * tier_block); }).message,
              HasSubstr("keep_resident"));
  EXPECT_EQ(residence_of(row), "#.#.#") << "a request that could not succeed spilled blocks";
  row[0].hint(Hint::none);
  EXPECT_NO_THROW(memory->make_handle(4 * tier_block).reset());
}

TEST_F(Tiered, PinningMoreThanTheCapacityIsAnErrorAndLeavesNoPin) {
  const std::vector<Handle> row = filled_handles(*memory, 6);
  EXPECT_THAT(failure_of([&] {
                return pin_all({row.begin(), row.end()});
              }).message,
              HasSubstr("What is pinned at once must fit the capacity"));
  std::vector<Pin> pins = pin_all({row[0], row[1], row[2], row[3], row[0]});
  const Failure failure = failure_of([&] { return row[4].pin(); });
  EXPECT_EQ(failure.code, ErrorCode::out_of_memory);
  EXPECT_THAT(failure.message, AllOf(HasSubstr("(1.25 MiB pinned)"), HasSubstr("drop pins")));

  memory->set_pressure_callback(
      [&](const Pressure& /*pressure*/) { return !std::exchange(pins, {}).empty(); });
  EXPECT_TRUE(holds(*memory, row[4], 4));
  EXPECT_TRUE(row_is_intact(*memory, row));
}

TEST_F(Tiered, PinAllMovesWhatWouldSplitTheRoom) {
  const Handle large = filled_handle(*memory, 3 * tier_block, 9);
  memory->rebalance({.free_bytes = unlimited});
  std::vector<Handle> row = row_of_handles(*memory, 4, tier_block);
  {
    const Pin middle = row[1].pin();
    EXPECT_EQ(code_of([&] { return large.pin(); }), ErrorCode::out_of_memory);
  }
  const std::vector<Pin> pins = pin_all({row[1], large});
  EXPECT_TRUE(holds(*memory, pins[0].get(), tier_block, 1) &&
              holds(*memory, pins[1].get(), 3 * tier_block, 9));
}

TEST_F(Tiered, ThreadsThatEachNeedMostOfTheCapacityAllGetTheirTurns) {
  std::vector<Handle> row(9);
  for (Handle& handle : row) handle = memory->make_handle(tier_block, {.zeroed = true});
  const auto count_up = [&](std::size_t first) {
    for (int round = 0; round < 40; ++round) {
      for (const Pin& pin : pin_all({row[first], row[first + 1], row[first + 2]}))
        ++*static_cast<int*>(pin.get());
    }
  };
  std::array runs{std::async(std::launch::async, count_up, 0), std::async(std::launch::async, count_up, 3),
                  std::async(std::launch::async, count_up, 6)};
  for (std::future<void>& run : runs) run.get();
  for (const Handle& handle : row) EXPECT_EQ(*static_cast<int*>(*handle), 40);
  detail::verify_bookkeeping(*memory);
}

TEST_F(Tiered, APinThatAnotherThreadNeverDropsEndsTheWaitWithAnError) {
  memory = make_allocator("host", tiered_spec(1, "tiers=host,wait_ms=20"));
  const std::vector<Handle> row = filled_handles(*memory, 2);
  const Pin theirs = std::async(std::launch::async, [&] { return row[0].pin(); }).get();
  EXPECT_EQ(code_of([&] { return row[1].pin(); }), ErrorCode::out_of_memory);
}

TEST_F(Tiered, AWrapperAndAnObserverSeeASpilledBlockGo) {
  struct Counter final : ForwardingAllocator, Observer {
    using ForwardingAllocator::ForwardingAllocator;
    std::size_t do_deallocate(void* pointer) noexcept override {
      if (has_bytes(pointer)) std::memset(pointer, 0, size_of(pointer));
      const std::size_t bytes = ForwardingAllocator::do_deallocate(pointer);
      freed_bytes += bytes;
      return bytes;
    }
    void on_move(const BlockEvent& event) override { departures += event.address == nullptr ? 1 : 0; }
    std::size_t freed_bytes = 0;
    int departures = 0;
  };
  const auto counter = std::make_shared<Counter>(memory);
  memory->add_observer(counter);
  std::vector<Handle> row = filled_handles(*counter, 6);
  memory->remove_observer(counter);
  row.clear();
  EXPECT_EQ(counter->freed_bytes, 6 * tier_block);
  EXPECT_EQ(counter->departures, 2);
  EXPECT_EQ(memory->stats().nonresident_bytes + memory->snapshot().tiers[0].held_bytes, 0U);
}

TEST_F(Tiered, ACopyBringsBothEndsInAsOneStep) {
  const Handle large = filled_handle(*memory, 3 * tier_block, 9);
  memory->rebalance({.free_bytes = unlimited});
  const std::vector<Handle> row = row_of_handles(*memory, 4, tier_block);
  copy<char, char>(row[1], large, tier_block);
  EXPECT_TRUE(holds(*memory, row[1], 9));
}

TEST_F(Tiered, ThePressureCallbackMayFreeManyBlocksAndOneThatIsBeingPinned) {
  std::vector<Handle> row = filled_handles(*memory, 5);
  memory->set_pressure_callback([&](const Pressure& /*pressure*/) { return !!std::exchange(row[4], {}); });
  EXPECT_FALSE(pin_all({row.begin(), row.end()}).at(4));

  std::vector<void*> raw;
  memory->set_pressure_callback(nullptr);
  while (void* const block = memory->try_allocate(2_KiB)) raw.push_back(block);
  std::sort(raw.begin(), raw.end());
  memory->set_pressure_callback([&](const Pressure& /*pressure*/) {
    memory->deallocate(raw.back());
    raw.pop_back();
    return true;
  });
  EXPECT_TRUE(holds(*memory, row[0], 0));
  for (void* const block : raw) memory->deallocate(block);
}

TEST_F(Tiered, AnObserverMayPinABlockThatComesBackToMigrate) {
  struct Pinner final : Observer {
    void on_move(const BlockEvent& /*event*/) override { pins += reference.pin() ? 1 : 0; }
    HandleReference reference;
    int pins = 0;
  };
  Handle handle = filled_handle(*memory, tier_block, 1);
  memory->rebalance({.free_bytes = unlimited});
  const auto pinner = std::make_shared<Pinner>();
  pinner->reference = handle;
  memory->add_observer(pinner);
  const auto other = make_allocator("host", "caching");
  handle.migrate(*other);
  EXPECT_EQ(pinner->pins, 1);
  EXPECT_TRUE(holds(*other, handle, 1));
}

TEST_F(Tiered, AThreadThatHasPinsGoesPastAGroupThatWaitsForThem) {
  const std::vector<Handle> row = filled_handles(*memory, 6);
  std::vector<Pin> mine = pin_all({row[0], row[1], row[2]});
  std::future<std::size_t> theirs = std::async(std::launch::async, [&] {
    return pin_all({row[3], row[4], row[5]}).size();
  });
  EXPECT_EQ(theirs.wait_for(std::chrono::milliseconds(20)), std::future_status::timeout);
  EXPECT_EQ(pin_all({row[0], row[1]}).size(), 2U);
  mine.clear();
  EXPECT_EQ(theirs.get(), 3U);
}

TEST_F(Tiered, ACopyOnlyReadsItsSource) {
  const std::vector<Handle> row = filled_handles(*memory, 1);
  std::vector<char> bytes(tier_block);
  for (int round = 0; round < 2; ++round) {
    memory->rebalance({.free_bytes = unlimited});
    copy<char, char>(bytes, row[0], tier_block);
  }
  EXPECT_EQ(memory->stats().spilled_bytes, tier_block);
}

TEST_F(Tiered, WithNoCapacityItSpillsWhenTheBackendRefuses) {
  memory = make_allocator("sim:memory=8MiB", "tiered");
  std::vector<Handle> row(12);
  for (Handle& handle : row) handle = memory->make_handle(2_MiB);
  EXPECT_EQ(memory->stats().nonresident_bytes, 16_MiB);
  memory->rebalance({.free_bytes = 4_MiB});
  EXPECT_EQ(memory->stats().reserved_bytes, 4_MiB);
}

TEST_F(Tiered, WorksFromC) {
  berth_allocator* allocator = nullptr;
  ASSERT_EQ(berth_make_allocator("host", tiered_spec(2, "tiers=lz4").c_str(), &allocator), BERTH_OK);
  std::array<berth_handle*, 3> handles{};
  std::array<berth_pin, 3> pins{};
  std::array<berth_pin_request, 3> requests{};
  for (std::size_t i = 0; i < 3; ++i) {
    ASSERT_EQ(berth_make_handle(allocator, tier_block, nullptr, &handles.at(i)), BERTH_OK);
    pins.at(i) = BERTH_STRUCT(berth_pin);
    requests.at(i) = {sizeof(berth_pin_request), handles.at(i), BERTH_READ, &pins.at(i)};
  }
  EXPECT_EQ(berth_handle_is_resident(handles[0]), 0);
  EXPECT_EQ(berth_pin_all(requests.data(), 3, nullptr), BERTH_OUT_OF_MEMORY);
  EXPECT_EQ(berth_handle_prefetch(handles[0]), BERTH_OK);
  ASSERT_EQ(berth_pin_all(requests.data(), 2, nullptr), BERTH_OK);
  EXPECT_EQ(pins[1].size, tier_block);
  for (berth_pin& pin : pins) berth_unpin(&pin);

  EXPECT_EQ(berth_handle_hint(handles[0], 3), BERTH_INVALID_ARGUMENT);
  EXPECT_EQ(berth_handle_hint(handles[0], BERTH_HINT_KEEP_RESIDENT), BERTH_OK);
  berth_rebalance_options options = BERTH_STRUCT(berth_rebalance_options);
  options.free_bytes = BERTH_UNLIMITED;
  berth_stats stats = BERTH_STRUCT(berth_stats);
  EXPECT_EQ(berth_rebalance(allocator, &options, nullptr), BERTH_OK);
  EXPECT_EQ(berth_get_stats(allocator, &stats), BERTH_OK);
  EXPECT_EQ(stats.nonresident_bytes, 2 * tier_block);
  for (berth_handle* const handle : handles) berth_handle_free(handle);
  berth_allocator_release(allocator);
}

}  // namespace
}  // namespace berth::testing
