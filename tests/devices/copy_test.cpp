#include <complex>

#include "tests/devices/places.hpp"

namespace berth::testing {
namespace {

class Between : public WithPlaces,
                public ::testing::WithParamInterface<std::tuple<std::string, std::string>> {
 protected:
  void SetUp() override {
    here = allocator_in(std::get<0>(GetParam()));
    there = allocator_in(std::get<1>(GetParam()));
  }

  std::shared_ptr<AllocatorInterface> here;
  std::shared_ptr<AllocatorInterface> there;
};

TEST_P(Between, AMixedPipelineGivesExactValues) {
  // Several staging chunks of doubles, and no multiple of anything.
  constexpr std::size_t count = 600'011;
  std::vector<double> input(count);
  for (std::size_t i = 0; i < count; ++i) input[i] = (static_cast<double>(i) - 300'000) * 27.1;

  Buffer<float> floats(here, count);
  Buffer<double> doubles(here, count);
  Buffer<int> ints(there, count);
  Buffer<int> ints_back(here, count);
  std::vector<double> output(count);
  copy(floats, input, count);
  copy(doubles, floats, count);
  copy(ints, doubles, count).wait();
  copy(ints_back, ints, count).wait();
  copy(output, ints_back, count);

  std::size_t wrong = 0;
  for (std::size_t i = 0; i < count; ++i) {
    if (output[i] != static_cast<int>(static_cast<float>(input[i]))) ++wrong;
  }
  EXPECT_EQ(wrong, 0U);
  EXPECT_EQ(output.front(), -8'130'000);
}

TEST_P(Between, AResultThatIsIgnoredWaitsForWhatTheHostCanTouch) {
  if (!there->backend()->traits().host_accessible) there = allocator_in("cuda:kind=mapped");
  if (there == nullptr) return;
  const Buffer<int> source = buffer_of(here, counting<int>(3));
  Buffer<int> target = buffer_of(there, std::vector<int>(3));
  const View<const int> view = target.view();
  const bool runs_here =
      !here->backend()->traits().host_accessible || !there->backend()->traits().asynchronous;
  copy(target, source, 3, late_stream(runs_here ? here : there));
  EXPECT_THAT(std::vector(view.begin(), view.end()), ElementsAre(0, 1, 2));
}

TEST_P(Between, PartsAreCopiedAndTheRestIsLeft) {
  const Buffer<int> source = buffer_of(here, counting<int>(10));
  Buffer<int> same = buffer_of(there, std::vector<int>(6, -1));
  Buffer<float> other = buffer_of(there, std::vector<float>(6, -1));
  copy(same.span().subspan(1), source.span().subspan(7), 3).wait();
  copy(other.span().subspan(3, 2), source.span().subspan(1), 2).wait();
  EXPECT_THAT(contents(same), ElementsAre(-1, 7, 8, 9, -1, -1));
  EXPECT_THAT(contents(other), ElementsAre(-1, -1, -1, 1, 2, -1));
}

TEST_P(Between, AMigrationTakesWhatEveryStreamLeavesAndTheOldBlockCanBeReused) {
  here = allocator_in(std::get<0>(GetParam()), "arena:capacity=4000");
  Buffer<int> buffer(here, 1000);
  buffer.fill(7, late_stream(here));
  const Stream stream = late_stream(there);
  buffer.migrate(there, {.stream = stream});
  EXPECT_EQ(buffer.allocator(), there);
  EXPECT_EQ(here->stats().live_blocks, 0U);

  Buffer<int> next_owner(here, 1000);
  next_owner.fill(0);
  here->backend()->synchronize({});
  EXPECT_EQ(contents(buffer), std::vector<int>(1000, 7));
}

TEST_P(Between, AViewShowsTheElementsAndWritesThemBack) {
  Buffer<int> buffer(here, 4);
  buffer.fill(5, late_stream(here));
  const Stream stream = late_stream(there);
  {
    const View<int> view = buffer.edit(there, stream);
    std::array<int, 4> seen{};
    there->backend()->read(seen.data(), {view.get()}, sizeof(seen), stream);
    EXPECT_THAT(seen, ElementsAre(5, 5, 5, 5));
    there->backend()->fill({view.get()}, std::byte{0}, 2 * sizeof(int), stream);
  }
  EXPECT_THAT(contents(buffer), ElementsAre(0, 0, 5, 5));
  EXPECT_EQ(there->stats().live_blocks, 0U);
}

INSTANTIATE_TEST_SUITE_P(Places, Between, ::testing::Combine(all_places, all_places),
                         [](const auto& subject) {
                           return identifier(std::get<0>(subject.param) + "_and_" +
                                             std::get<1>(subject.param));
                         });

class Copying : public WithPlaces, public ::testing::WithParamInterface<std::string> {
 protected:
  void SetUp() override { memory = allocator_in(GetParam()); }

  std::shared_ptr<AllocatorInterface> memory;
};

TEST_P(Copying, RunsAfterTheWorkOnItsStream) {
  Buffer<int> first(memory, 1000);
  Buffer<double> second(memory, 1000);
  std::vector<float> result(1000);
  const Stream stream = late_stream(memory);
  first.fill(3, stream);
  copy(second, first, 1000, stream);
  first = {};
  Completion done = copy(result, second, 1000, stream);
  done.wait();
  EXPECT_TRUE(done.is_done());
  EXPECT_EQ(result, std::vector<float>(1000, 3));
}

TEST_P(Copying, SaysHowLongTheSourceMustLive) {
  const bool is_host = GetParam() == "host";
  Buffer<int> ints(memory, 3);
  Buffer<int> others(memory, 3);
  const Stream stream = late_stream(memory);
  std::vector<double> doubles{1, 2, 3};
  const std::vector<int> same{4, 5};

  Completion converted = copy(ints, doubles, 3, stream);
  EXPECT_EQ(converted.source_lifetime(), SourceLifetime::over);
  doubles.assign(3, -1);
  Completion direct = copy(ints, same, 2, stream);
  EXPECT_EQ(direct.source_lifetime(), is_host ? SourceLifetime::over : SourceLifetime::until_done);
  Completion within = copy(others, ints, 3, stream);
  EXPECT_EQ(within.source_lifetime(), is_host ? SourceLifetime::over : SourceLifetime::stream_ordered);
  EXPECT_EQ(copy(ints, std::vector<int>(3), 3, stream).source_lifetime(), SourceLifetime::over);

  direct.wait();
  EXPECT_EQ(direct.source_lifetime(), SourceLifetime::over);
  EXPECT_THAT(contents(others), ElementsAre(4, 5, 3));
}

TEST_P(Copying, AResultThatIsIgnoredWaitsForHostMemory) {
  Buffer<int> buffer(memory, 1000);
  const Stream stream = late_stream(memory);
  std::vector<int> host(1000, 1);
  copy(buffer, host.data(), 1000, stream);
  host.assign(1000, 2);
  copy(host, buffer, 1000, stream);
  EXPECT_EQ(host, std::vector<int>(1000, 1));
}

TEST_P(Copying, AHostBlockIsNeitherMovedNorReusedUnderACopy) {
  const auto host = make_allocator("host", "compacting:capacity=8KiB");
  Buffer<int> source = buffer_of(host, counting<int>(1024));
  Buffer<int> target(memory, 1024);
  Completion done = copy(target, source, 1024, late_stream(memory));
  source = {};
  Buffer<int> next(host, 1024);
  next.fill(-1);
  host->rebalance();
  done.wait();
  EXPECT_EQ(host->stats().live_blocks, 1U);
  EXPECT_EQ(contents(target), counting<int>(1024));
}

TEST_P(Copying, AnotherStreamCanBeMadeToWait) {
  Buffer<int> first = buffer_of(memory, std::vector<int>(100, 1));
  const Buffer<int> second = buffer_of(memory, std::vector<int>(100, 2));
  static_cast<void>(contents(first));
  copy(first, second, 100, late_stream(memory)).hold_back({});
  std::vector<int> seen(100);
  copy(seen, first, 100);
  EXPECT_EQ(seen, std::vector<int>(100, 2));
}

TEST_P(Copying, TakesHandlesPinsRawBlocksAndOutsideMemory) {
  Backend& backend = *memory->backend();
  const Handle handle = memory->make_handle(3 * sizeof(float));
  const Pin pin = memory->make_handle(3 * sizeof(double)).pin();
  void* const raw = memory->allocate(3 * sizeof(int));
  void* const outside = backend.allocate(3 * sizeof(int), 256);
  const std::array<double, 3> input{1.5, -2.5, 3.5};
  std::array<int, 3> output{};

  const Stream stream = late_stream(memory);
  copy<float, double>(handle, input.data(), 3, stream);
  copy<double, float>(pin, handle, 3, stream);
  copy<int, double>(Span<int>(*memory, raw), pin, 3, stream);
  copy(Span<int>(backend, outside, 3), Span<int>(memory, raw), stream);
  copy(output, Span<const int>(backend, outside, 3), 3, stream);
  EXPECT_THAT(output, ElementsAre(1, -2, 3));
  // Unlike `record_stream`, a copy does not oblige the stream to last.
  if (GetParam() != "host") device_of(memory).destroy_stream(stream);
  ErrorLog errors(*memory);
  memory->deallocate(raw);
  memory->trim();
  EXPECT_THAT(errors.take(), IsEmpty());
  backend.deallocate(outside, 3 * sizeof(int), {});
}

TEST_P(Copying, ARawBlockIsNotReusedUnderACopyOnAnotherStream) {
  memory = allocator_in(GetParam(), "arena:capacity=1KiB");
  void* const raw = memory->allocate(1_KiB);
  const Stream stream = late_stream(memory);
  Completion done = copy(Span<int>(*memory, raw), std::vector<double>(256, 1), 256, stream);
  memory->deallocate(raw);
  Buffer<int> next(memory, 256, {.zeroed = true});
  memory->backend()->synchronize({});
  done.wait();
  EXPECT_EQ(contents(next), std::vector<int>(256, 0));
}

TEST_P(Copying, StructsGoAsBytesAndLongDoublesByWayOfTheHost) {
  const std::vector<std::complex<float>> pairs{{1, 2}, {3, 4}};
  EXPECT_EQ(contents(buffer_of(memory, pairs)), pairs);

  Buffer<long double> wide(memory, 2);
  Buffer<std::int16_t> narrow(memory, 2);
  copy(wide, std::array{-2.5, 1e9}, 2);
  copy(narrow, wide, 2);
  EXPECT_THAT(contents(narrow), ElementsAre(-2, 32767));
}

TEST_P(Copying, OtherTypesNeedMemoryThatTheHostCanReach) {
  Buffer<std::complex<float>> target(memory, 2, {.zeroed = true});
  const Failure failure = failure_of([&] { copy(target, std::array{1.0F, 2.0F}, 2); });
  if (memory->backend()->traits().host_accessible) {
    EXPECT_THAT(contents(target), ElementsAre(1.0F, 2.0F));
  } else {
    EXPECT_EQ(failure.code, ErrorCode::unsupported);
    EXPECT_THAT(failure.message, HasSubstr("constructed on the host"));
  }
}

TEST_P(Copying, BadArgumentsAreNamedAndChangeNothing) {
  Buffer<int> buffer = buffer_of(memory, counting<int>(10));
  std::vector<double> host(20, -1);
  const Failure too_long = failure_of([&] { copy(buffer, host, 11); });
  EXPECT_EQ(too_long.code, ErrorCode::invalid_argument);
  EXPECT_THAT(too_long.message, HasSubstr("the destination has 10"));
  EXPECT_THAT(failure_of([&] { copy(host, buffer, 11); }).message, HasSubstr("the source has 10"));
  for (const std::size_t count : {SIZE_MAX, SIZE_MAX / 4 + 2, std::size_t{1} << 60U})
    EXPECT_EQ(code_of([&] { copy(buffer, host.data(), count); }), ErrorCode::size_overflow);
  EXPECT_THAT(failure_of([&] { copy(buffer, static_cast<int*>(nullptr), 1); }).message, HasSubstr("null"));
  EXPECT_THAT(failure_of([&] { copy(buffer.span().subspan(4), buffer, 5); }).message, HasSubstr("overlap"));
  EXPECT_EQ(code_of([&] { return buffer.span().subspan(8, 3); }), ErrorCode::invalid_argument);
  EXPECT_EQ(code_of([&] { return Span<int>(*memory, &host); }), ErrorCode::foreign_pointer);
  EXPECT_EQ(code_of([&] { copy(Buffer<int>(), static_cast<int*>(nullptr), 0); }), std::nullopt);
  EXPECT_EQ(contents(buffer), counting<int>(10));

  copy(buffer.span().subspan(5), buffer, 5);
  EXPECT_THAT(contents(buffer), ElementsAre(0, 1, 2, 3, 4, 0, 1, 2, 3, 4));
}

TEST_P(Copying, MoreThanTheStagingHoldsArrivesWhole) {
  constexpr std::size_t count = 9_MiB;
  const std::vector<std::uint32_t> input = counting<std::uint32_t>(count);
  Buffer<std::uint64_t> wide(memory, count);
  copy(wide, input, count, late_stream(memory));
  const View<const std::uint64_t> view = wide.view();
  EXPECT_TRUE(std::equal(view.begin(), view.end(), input.begin(), input.end()));
}

INSTANTIATE_TEST_SUITE_P(Places, Copying, all_places,
                         [](const auto& subject) { return identifier(subject.param); });

TEST(CopyingObjects, AContainersAreAssignedAndOthersAreConstructed) {
  const std::array<const char*, 2> words{"a text that is too long for a string to hold in itself", "b"};
  std::vector<std::string> alive(2, std::string(100, 'x'));
  copy(alive, words, 2);
  EXPECT_THAT(alive, ElementsAre(words[0], words[1]));

  const auto memory = make_allocator("host", "caching");
  auto* const storage = static_cast<std::string*>(memory->allocate(2 * sizeof(std::string)));
  memory->backend()->fill({storage}, std::byte{0xff}, 2 * sizeof(std::string), {});
  copy(storage, alive, 2);
  EXPECT_THAT(std::vector(storage, storage + 2), ElementsAre(words[0], words[1]));
  std::destroy_n(storage, 2);
  memory->deallocate(storage);
}

}  // namespace
}  // namespace berth::testing
