#include "tests/bench/reading.hpp"
#include "tests/support/pickle_writer.hpp"

namespace berth::testing {
namespace {

using pickled::block;
using pickled::dict;
using pickled::event;
using pickled::file;
using pickled::integer;
using pickled::list;
using pickled::segment;
using pickled::snapshot;
using pickled::text;
using SnapshotReader = Reading;

constexpr std::uint64_t base = 0xffff'7f00'0000'0000;

/// Begins in the middle of a run, with blocks of 10 and 20 bytes live in one segment of 2048.
std::string mid_run() {
  return snapshot({segment(0, base, 2048,
                           {block("active_allocated", 512, 10), block("active_pending_free", 512, 40),
                            block("inactive", 1024, 0)}),
                   segment(1, 4096, 4096, {block("active_allocated", 4096, 4000)})},
                  {list({event("segment_alloc", 0, 8_GiB), event("alloc", 0, 5_GiB, 9),
                         event("free_requested", base + 512, 20), event("free_completed", 0, 5_GiB, 9),
                         event("segment_free", 0, 8_GiB), event("free_completed", base + 512, 20),
                         dict({{"action", text("snapshot")}}), event("alloc", base + 512, 40)}),
                   list({event("alloc", 4096, 4000)})});
}

TEST_F(SnapshotReader, WorksTheStartOutFromTheEnd) {
  const bench::Trace trace = read(mid_run());
  EXPECT_EQ(story_of(trace), "+10 +20 +5368709120@1 d20 -5368709120@1 -20 +40");
  EXPECT_EQ(trace.recorded_peak_reserved_bytes, 8_GiB + 2048);
  EXPECT_EQ(trace.device, 0U);
  EXPECT_THAT(trace.warnings, IsEmpty());
}

TEST_F(SnapshotReader, PicksTheBusiestDeviceUnlessTold) {
  const std::string idle =
      list({event("segment_alloc", 0, 1), event("segment_free", 0, 1), event("snapshot", 0, 0)});
  EXPECT_EQ(read(snapshot({}, {idle, list({}), list({event("alloc", 0, 1), event("free_completed", 0, 1)})}))
                .device,
            2U);

  const bench::Trace second = read(mid_run(), 1);
  EXPECT_EQ(story_of(second), "+4000");
  EXPECT_EQ(second.recorded_peak_reserved_bytes, 4096U);
  EXPECT_THAT(refusal_of(mid_run(), 2), HasSubstr("device 2 has no events; these have: 0, 1"));
}

TEST_F(SnapshotReader, AContainerThatIsFilledAfterItIsMemoisedIsSeenFilled) {
  // The list is stored as memo 2 while empty, is used, and only then gets its events.
  const std::string events = event("alloc", 1, 7) + event("free_completed", 1, 7);
  EXPECT_EQ(story_of(read("\x80\x02}\x94" + text("device_traces") + "]\x94\x85sh\x02(" + events + "e0.")),
            "+7 -7");
}

TEST_F(SnapshotReader, WarnsOfWhatIsMissing) {
  const bench::Trace trimmed = read(
      snapshot({}, {list({event("alloc", 1, 7), event("alloc", 1, 8), dict({{"action", text("oom")}})})}));
  EXPECT_EQ(story_of(trimmed), "+7 -7 +8 !0");
  EXPECT_THAT(trimmed.warnings, ElementsAre(HasSubstr("trimmed"), HasSubstr("out of memory once")));
  EXPECT_THAT(read(snapshot({}, {list({event("free_completed", 1, 7)})})).warnings,
              ElementsAre(HasSubstr("no allocation was recorded")));
}

TEST_F(SnapshotReader, ReadsAStateWithNoEvents) {
  const std::string held =
      segment(3, base, 4096, {block("inactive", 1024, 0), block("active_allocated", 3072, 3000)});
  for (const std::string& contents : {snapshot({held}, {list({})}), file(list({held}))}) {
    const bench::Trace trace = read(contents);
    EXPECT_EQ(story_of(trace), "+3000");
    EXPECT_EQ(trace.recorded_peak_reserved_bytes, 4096U);
    EXPECT_EQ(trace.device, 3U);
    EXPECT_THAT(trace.gap(), HasSubstr("no allocation was recorded"));
  }
}

TEST_F(SnapshotReader, KeepsWholeStacksAlsoFromAnOlderBlocksHistory) {
  const std::string frames = list(
      {pickled::frame("Copy.cpp", 0, "at::_ops::empty::call(long)"), pickled::frame("", 0, "start_thread"),
       pickled::frame("", 0, "at::_ops::linear::call(long)"),
       pickled::frame("/env/site-packages/torch/nn/modules/linear.py", 9, "forward"),
       pickled::frame("/env/site-packages/kit/model.py", 5, "run"),
       pickled::frame("/home/job/train.py", 7, "step"), pickled::frame("/home/job/train.py", 2, "<module>")});
  const std::string old_block =
      dict({{"size", integer(512)},
            {"state", text("active_allocated")},
            {"history", list({dict({{"real_size", integer(40)}, {"frames", frames}})})}});
  const bench::Trace trace = read(snapshot({segment(0, base, 512, {old_block})}, {}));
  EXPECT_EQ(story_of(trace), "+40");
  EXPECT_THAT(trace.stacks.lines_of(trace.block_stacks.at(0)),
              ElementsAre("job/train.py:7 step", "job/train.py:2 <module>", "kit/model.py:5 run", "linear"));
  EXPECT_EQ(trace.sites.at(trace.block_sites.at(0)), "job/train.py:7 step > kit/model.py:5 run > linear");
}

TEST_F(SnapshotReader, SaysWhyAPickleIsNoTrace) {
  const std::vector<std::pair<std::string, std::string>> cases{
      {snapshot({}, {list({})}),
       "no recorded events and no segments. Call torch.cuda.memory._record_memory_history()"},
      {file(list({integer(1)})), "not a PyTorch memory snapshot"},
      {file(dict({{"weights", integer(1)}})), "not a PyTorch memory snapshot"},
      {snapshot({}, {list({event("alloc", 1, 1), dict({{"action", text("alloc")}})})}),
       "device_traces[0][1]: 'addr' is missing"},
      {snapshot(
           {},
           {list({dict({{"action", text("alloc")}, {"addr", integer(1)}, {"size", "J\xff\xff\xff\xff"}})})}),
       "'size' is not a whole number"},
      {snapshot({}, {list({event("segment_alloc", 1, SIZE_MAX)})}), "is too large"},
      {snapshot({dict({})}, {list({event("alloc", 1, 1)})}), "segments[0]: 'total_size' is missing"}};
  for (const auto& [contents, cause] : cases) EXPECT_THAT(refusal_of(contents), HasSubstr(cause));
}

TEST_F(SnapshotReader, OpcodesThatRunCodeAreRefusedByName) {
  EXPECT_THAT(refusal_of(file("cbuiltins\nlen\n")), HasSubstr("offset 2: the pickle has the opcode GLOBAL"));
  EXPECT_THAT(refusal_of(file(text("builtins") + text("len") + "\x93")), HasSubstr("STACK_GLOBAL"));
  EXPECT_THAT(refusal_of(file("N)R")), HasSubstr("offset 4: the pickle has the opcode REDUCE"));
}

TEST_F(SnapshotReader, ADamagedPickleIsRefusedWithItsOffset) {
  for (const char* body : {"", "a", "Ne", "N(Ne", "}(Nu", "h\x05", "Nr\xff\xff\xff\xff", "(\x85",
                           "\x8d\xff\xff\xff\xff\xff\xff\xff\x7f", "\xfe"}) {
    EXPECT_THAT(refusal_of(file(body)), ::testing::ContainsRegex("offset [0-9]+: the pickle is")) << body;
  }
  EXPECT_THAT(refusal_of("\x80\x06N."), HasSubstr("protocol 6"));
}

TEST_F(SnapshotReader, NoCutOrFlippedByteDoesWorseThanARefusal) {
  const std::string whole = mid_run();
  for (std::size_t at = 1; at < whole.size(); ++at) {
    EXPECT_THAT(refusal_of(whole.substr(0, at)), HasSubstr("cut short"));
    std::string flipped = whole;
    flipped[at] = static_cast<char>(flipped[at] ^ (1 << at % 8));
    EXPECT_NO_THROW(static_cast<void>(refusal_of(flipped)));
  }
}

}  // namespace
}  // namespace berth::testing
