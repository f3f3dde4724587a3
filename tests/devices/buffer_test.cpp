#include "tests/devices/places.hpp"

namespace berth::testing {
namespace {

class Buffers : public WithPlaces, public ::testing::WithParamInterface<std::string> {
 protected:
  void SetUp() override { memory = allocator_in(GetParam(), "compacting:capacity=4MiB"); }

  std::shared_ptr<AllocatorInterface> memory;
};

TEST_P(Buffers, FillSetsEveryElementAndNoMore) {
  using Triple = std::array<std::uint8_t, 3>;
  for (const std::size_t count : {0UL, 1UL, 5UL, 21'845UL, 21'846UL, 300'001UL}) {
    Buffer<Triple> buffer(memory, count + 1, {.zeroed = true});
    buffer.resize(count);
    for (const Triple value : {Triple{1, 2, 3}, Triple{9, 9, 9}}) {
      buffer.fill(value);
      EXPECT_EQ(contents(buffer), std::vector<Triple>(count, value)) << count;
    }
    buffer.resize(count + 1);
    EXPECT_EQ(contents(buffer).back(), Triple());
  }
}

TEST_P(Buffers, ResizingKeepsTheContents) {
  Buffer<int> buffer(memory, 3, {.alignment = 4_KiB});
  buffer.fill(7, late_stream(memory));
  buffer.resize(5, {.zeroed = true});
  EXPECT_THAT(contents(buffer), ElementsAre(7, 7, 7, 0, 0));
  EXPECT_EQ(memory->snapshot().segments.back().blocks.at(0).alignment, 4_KiB);

  buffer.resize(2);
  EXPECT_EQ(buffer.capacity(), 5U);
  buffer.resize(3, {.zeroed = true});
  EXPECT_THAT(contents(buffer), ElementsAre(7, 7, 0));
  buffer.shrink_to_fit();
  EXPECT_THAT(contents(buffer), ElementsAre(7, 7, 0));
  EXPECT_EQ(memory->stats().live_bytes, buffer.size_bytes());
  buffer.resize(0);
  EXPECT_TRUE(buffer.empty());
}

TEST_P(Buffers, AFailureLeavesItAsItWas) {
  Buffer<int> buffer = buffer_of(memory, counting<int>(100));
  EXPECT_EQ(code_of([&] { buffer.resize(4_MiB); }), ErrorCode::out_of_memory);
  EXPECT_EQ(code_of([&] { buffer.resize(SIZE_MAX / 4 + 2); }), ErrorCode::size_overflow);
  EXPECT_EQ(code_of([&] { buffer.resize(200, {.alignment = 3}); }), ErrorCode::bad_alignment);
  EXPECT_EQ(code_of([&] { buffer.migrate(make_allocator("host", "arena:capacity=64")); }),
            ErrorCode::out_of_memory);
  EXPECT_EQ(code_of([&] { buffer.migrate(nullptr); }), ErrorCode::invalid_argument);
  EXPECT_EQ(buffer.allocator(), memory);
  EXPECT_EQ(contents(buffer), counting<int>(100));
}

TEST_P(Buffers, ItFollowsARebalanceUnlessItIsPinned) {
  std::vector<Buffer<int>> buffers;
  buffers.reserve(4);
  for (int i = 0; i < 4; ++i) buffers.push_back(buffer_of(memory, counting<int>(50'000, i)));
  std::sort(buffers.begin(), buffers.end(), [](const auto& one, const auto& other) {
    return offset_of(one.handle()) < offset_of(other.handle());
  });
  const std::vector<int> expected = contents(buffers.back());
  buffers.erase(buffers.begin(), buffers.end() - 1);
  {
    const View<int> pin = buffers[0].pin();
    EXPECT_FALSE(pin.is_copy());
    EXPECT_EQ(memory->rebalance().moved_blocks, 0U);
  }
  EXPECT_EQ(memory->rebalance().moved_blocks, 1U);
  EXPECT_EQ(contents(buffers[0]), expected);
}

TEST_P(Buffers, AHostViewIsNoCopyWhereTheHostCanReach) {
  const BackendTraits& traits = memory->backend()->traits();
  Buffer<int> buffer = buffer_of(memory, counting<int>(3));
  View<int> view = buffer.edit();
  EXPECT_EQ(view.is_copy(), !traits.host_accessible && !traits.has(Feature::map));
  EXPECT_FALSE(view.is_copy() && GetParam().find("kind=") != std::string::npos);
  view[1] = 10;
  view.close();
  EXPECT_EQ(view.size(), 0U);
  std::array<int, 3> seen{};
  copy(seen, buffer, 3);
  EXPECT_THAT(seen, ElementsAre(0, 10, 2));
}

TEST_P(Buffers, WhileItsElementsAreElsewhereForAnEditItCannotBeUsed) {
  Buffer<int> buffer = buffer_of(memory, counting<int>(3));
  View<int> view = buffer.edit();
  const bool is_in_place = memory->backend()->traits().host_accessible;
  const auto expected = is_in_place ? std::nullopt : std::optional(ErrorCode::being_edited);
  EXPECT_EQ(code_of([&] { return buffer.view(); }), expected);
  EXPECT_EQ(code_of([&] { buffer.resize(3); }), expected);
  view[0] = 5;
  view.close();
  EXPECT_THAT(contents(buffer), ElementsAre(5, 1, 2));
}

TEST_P(Buffers, AnyViewIsAnEndOfACopy) {
  Buffer<int> buffer(memory, 3);
  std::array<float, 3> seen{};
  copy(buffer.pin(), std::array{1, 2, 3}, 3);
  copy(seen, buffer.pin(), 3);
  EXPECT_THAT(seen, ElementsAre(1, 2, 3));
  copy(buffer.edit().span().subspan(1), std::array{8, 9}, 2);
  copy(seen, buffer.view(), 3);
  EXPECT_THAT(seen, ElementsAre(1, 8, 9));
}

TEST_P(Buffers, AResizeInPlaceIsOrderedAsOneThatMovesIs) {
  Buffer<int> buffer = buffer_of(memory, counting<int>(3));
  buffer.fill(7, late_stream(memory));
  buffer.resize(2);
  std::array<int, 2> seen{};
  copy(seen, buffer, 2);
  EXPECT_THAT(seen, ElementsAre(7, 7));
}

TEST_P(Buffers, AResizeWithNoStreamIsReadyForEveryStream) {
  Buffer<int> buffer(memory, 4);
  const Stream stream = late_stream(memory);
  buffer.fill(7, stream);
  buffer.resize(1);
  if (GetParam() != "host") device_of(memory).delay({});
  buffer.resize(4, {.zeroed = true});
  std::array<int, 4> seen{};
  copy(seen, buffer, stream);
  EXPECT_THAT(seen, ElementsAre(7, 0, 0, 0));
}

TEST_P(Buffers, AHostBufferWaitsForCopiesThatAreStillRunning) {
  const Buffer<int> source = buffer_of(memory, std::vector<int>(2, 4));
  std::array<int, 2> array{};
  for (const bool is_wrapped : {false, true}) {
    const auto host = make_allocator("host", "caching");
    Buffer<int> target =
        is_wrapped ? Buffer<int>::wrap(host, array.data(), 2) : Buffer<int>(host, 2, {.zeroed = true});
    const Completion running = copy(target, source, late_stream(memory));
    target.resize(3, {.zeroed = true});
    EXPECT_THAT(contents(target), ElementsAre(4, 4, 0));

    Buffer<int> back(memory, 3);
    Completion upload = copy(back, target, late_stream(memory));
    target.edit()[0] = 9;
    upload.wait();
    EXPECT_THAT(contents(back), ElementsAre(4, 4, 0));
  }
}

TEST_P(Buffers, TheHostIsRefusedAViewThatItCannotTouch) {
  Buffer<int> buffer(memory, 1, {.zeroed = true});
  const BackendTraits& traits = memory->backend()->traits();
  EXPECT_EQ(code_of([&] { return buffer.pin().begin(); }) == ErrorCode::unsupported, !traits.host_accessible);
  EXPECT_EQ(code_of([&] { return buffer.pin().data(); }) == ErrorCode::unsupported, !traits.addressable);
}

TEST_P(Buffers, OutsideMemoryThatIsTooShortIsRefusedByADriver) {
  if (GetParam() == "host" || GetParam() == "fake") GTEST_SKIP() << "it has no driver to ask";
  Backend& backend = *memory->backend();
  void* const outside = backend.allocate(4_MiB, 256);
  // Far enough past the end that no other allocation is there.
  constexpr std::size_t count = std::size_t{1} << 40U;
  const Buffer<float> source(memory, 1);
  EXPECT_EQ(code_of([&] { return Buffer<int>::wrap(memory, outside, count); }), ErrorCode::invalid_argument);
  EXPECT_EQ(code_of([&] { copy(Span<int>(memory->backend(), outside, count), source); }),
            ErrorCode::invalid_argument);
  backend.deallocate(outside, 4_MiB, {});
}

TEST_P(Buffers, AnAdoptedTemporaryLastsUntilItsCopyIsDone) {
  std::array<int, 2> host{1, 2};
  Buffer<int> target(memory, 2);
  Completion done =
      copy(target, Buffer<int>::wrap(nullptr, host.data(), 2, [&](void* /*pointer*/) { host = {}; }), 2,
           late_stream(memory));
  done.wait();
  EXPECT_THAT(host, ElementsAre(0, 0));
  EXPECT_THAT(contents(target), ElementsAre(1, 2));
}

TEST_P(Buffers, AViewMayOutliveItsBuffer) {
  View<int> view = buffer_of(memory, counting<int>(3)).edit();
  Buffer<int> next(memory, 3, {.zeroed = true});
  EXPECT_THAT(std::vector(view.begin(), view.end()), ElementsAre(0, 1, 2));
  view = {};
  EXPECT_THAT(contents(next), ElementsAre(0, 0, 0));
  EXPECT_EQ(memory->stats().live_blocks, 1U);
}

TEST_P(Buffers, OutsideMemoryIsBorrowedOrAdopted) {
  Backend& backend = *memory->backend();
  void* const outside = backend.allocate(3 * sizeof(int), 256);
  Buffer<int>::wrap(memory, outside, 3).fill(4, late_stream(memory));

  int deletions = 0;
  Buffer<int> adopted = Buffer<int>::wrap(memory, outside, 3, [&](void* pointer) {
    backend.deallocate(pointer, 3 * sizeof(int), {});
    ++deletions;
  });
  EXPECT_EQ(adopted.pin().get(), outside);
  EXPECT_THAT(contents(adopted), ElementsAre(4, 4, 4));
  EXPECT_EQ(memory->stats().live_blocks, 0U);
  adopted.fill(5, late_stream(memory));
  adopted.resize(4, {.zeroed = true});
  EXPECT_EQ(deletions, 1);
  EXPECT_TRUE(memory->is_bound(adopted.handle()));
  EXPECT_THAT(contents(adopted), ElementsAre(5, 5, 5, 0));
}

TEST_P(Buffers, HostMemoryCanBeWrappedWithNoAllocator) {
  std::vector<int> host{1, 2, 3};
  Buffer<int> buffer = Buffer<int>::wrap(host);
  EXPECT_EQ(buffer.view().data(), host.data());
  {
    const View<int> view = buffer.edit(memory);
    memory->backend()->fill({view.get()}, std::byte{0}, sizeof(int), {});
  }
  EXPECT_THAT(host, ElementsAre(0, 2, 3));
  EXPECT_EQ(code_of([&] { buffer.resize(4); }), ErrorCode::invalid_argument);
  buffer.migrate(memory);
  host.assign(3, -1);
  EXPECT_THAT(contents(buffer), ElementsAre(0, 2, 3));
}

TEST_P(Buffers, ItTakesOverAHandleOfItsOwnAllocator) {
  Handle handle = memory->make_handle(10, {.zeroed = true});
  EXPECT_EQ(code_of([&] { return Buffer<int>(make_allocator("host", "direct"), std::move(handle)); }),
            ErrorCode::foreign_handle);
  Buffer<int> buffer(memory, std::move(handle));  // NOLINT(bugprone-use-after-move): that failed.
  const Buffer<int> taken = std::move(buffer);
  EXPECT_THAT(contents(taken), ElementsAre(0, 0));
}

INSTANTIATE_TEST_SUITE_P(Places, Buffers, all_places,
                         [](const auto& subject) { return identifier(subject.param); });

}  // namespace
}  // namespace berth::testing
