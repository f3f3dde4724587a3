#include "tests/bench/reading.hpp"

namespace berth::testing {
namespace {

using ProfileReader = Reading;

std::string memory_event(int time, int address, int bytes, int total, int type = 1, int device = 0) {
  const auto number = [](int value) { return std::to_string(value); };
  return R"({"ph": "i", "name": "[memory]", "pid": 1, "tid": 2, "ts": )" + number(time) +
         R"(, "args": {"Addr": )" + number(address) + R"(, "Bytes": )" + number(bytes) +
         R"(, "Total Allocated": )" + number(total) + R"(, "Total Reserved": 4096, "Device Type": )" +
         number(type) + R"(, "Device Id": )" + number(device) + "}},\n";
}

std::string span_event(const std::string& name, const std::string& category, int time, int duration) {
  return R"({"ph": "X", "cat": ")" + category + R"(", "name": ")" + name +
         R"(", "pid": 1, "tid": 2, "ts": )" + std::to_string(time) + R"(, "dur": )" +
         std::to_string(duration) + "},\n";
}

std::string profile_of(const std::string& events) { return R"({"traceEvents": [)" + events + "{}]}"; }

TEST_F(ProfileReader, SortsByTimeAndWorksOutTheStart) {
  const bench::Trace trace = read(profile_of(memory_event(30, 8, -100, 970) + memory_event(10, 8, 100, 1100) +
                                             memory_event(20, 16, -30, 1070)));
  EXPECT_EQ(story_of(trace), "+970 +30 +100 -30 -100");
  EXPECT_EQ(trace.peak_live_bytes, 1100U);
  EXPECT_EQ(trace.recorded_peak_reserved_bytes, 4096U);
  EXPECT_THAT(trace.warnings, IsEmpty());
}

TEST_F(ProfileReader, PrefersAnAcceleratorToTheCpu) {
  const std::string mixed = profile_of(memory_event(1, 8, 5, 5, 0, -1) + memory_event(2, 16, 6, 11, 0, -1) +
                                       memory_event(3, 8, 7, 7, 6, 2));
  EXPECT_EQ(story_of(read(mixed)), "+7");
  EXPECT_EQ(read(mixed).device, 2U);
  EXPECT_EQ(story_of(read(mixed, bench::cpu_device)), "+5 +6");
  EXPECT_THAT(refusal_of(mixed, 0), HasSubstr("device 0 has no events; these have: 2, cpu"));
}

TEST_F(ProfileReader, NamesABlockByItsOperatorAndCountsSteps) {
  const bench::Trace trace = read(profile_of(
      span_event("ProfilerStep#1", "user_annotation", 0, 50) + span_event("aten::linear", "cpu_op", 5, 20) +
      span_event("aten::empty", "cpu_op", 9, 2) + memory_event(10, 8, 100, 100)));
  EXPECT_EQ(trace.sites.at(trace.block_sites.at(0)), "linear");
  EXPECT_EQ(trace.steps, 1U);
}

TEST_F(ProfileReader, UsesWhatIsSoundAndWarnsOfTheRest) {
  const std::string whole = profile_of(memory_event(1, 8, 5, 5) + memory_event(2, 16, 6, 11));
  const bench::Trace cut = read(whole.substr(0, whole.size() - 30));
  EXPECT_EQ(story_of(cut), "+5");
  EXPECT_THAT(cut.warnings, ElementsAre(HasSubstr("cut short")));
  EXPECT_THAT(read(profile_of(memory_event(1, 8, 5, 5) + memory_event(2, 16, 6, 500))).warnings,
              ElementsAre(HasSubstr("the profiler missed some")));
}

TEST_F(ProfileReader, ReadsPastTrailingCommasNanAndNamesThatAreNoUtf8) {
  const std::string events =
      span_event("kernel \xff", "kernel", 0, 1) + R"({"args": {"mean": NaN, "most": Infinity}},)";
  EXPECT_EQ(story_of(read("[" + events + memory_event(2, 8, 5, 5) + "]")), "+5");
}

TEST_F(ProfileReader, ReadsPastTheNamesThatPyTorchDoesNotEscape) {
  for (const char* const name :
       {R"({"k": 1}(3): f)", R"(C:\Users\x.py(3): f)", "a\tb\nc", R"(a", "b": "c"})", R"(ends with \)"}) {
    const std::string broken = span_event(name, "python_function", 0, 9);
    std::string events = broken;
    events.append(memory_event(1, 8, 5, 5)).append(broken).append(memory_event(2, 16, 6, 11));
    const bench::Trace trace = read(profile_of(events));
    EXPECT_EQ(story_of(trace), "+5 +6") << name;
    EXPECT_THAT(trace.warnings, ElementsAre(HasSubstr("of its entries are passed over"))) << name;
  }
  const std::string events = memory_event(1, 8, 5, 5);
  EXPECT_EQ(story_of(read(R"({"traceEvents": [)" + events + R"({}], "traceName": "C:\Users\run.json"})")),
            "+5");
  EXPECT_EQ(story_of(read("{\"note\": \"x\"}\",\n\"traceEvents\": [\n" + events + "{}]}")), "+5");
  for (const char* const part : {"\"pid\"", "\"name\"", "\"Device Id\""}) {
    std::string damaged = memory_event(2, 16, 6, 11);
    damaged.erase(damaged.find(part), 1);
    EXPECT_THAT(refusal_of(profile_of(events + damaged.append(events))), HasSubstr("damaged")) << part;
  }
}

TEST_F(ProfileReader, KeepsTheWholeStackAndTheCardsSize) {
  std::string failure = memory_event(20, 0, 900, 100);
  failure.replace(failure.find("[memory]"), 8, "[OutOfMemory]");
  const bench::Trace trace =
      read(R"({"deviceProperties": [{"id": 0, "name": "card", "totalGlobalMem": 512}], "traceEvents": [)" +
           span_event("train.py(3): main", "python_function", 0, 30) +
           span_event("train.py(1): gone", "python_function", 1, 2) +
           span_event("net.py(8): forward", "python_function", 3, 12) +
           span_event("aten::mm", "cpu_op", 9, 2) + memory_event(10, 8, 100, 100) + failure + "{}]}");
  EXPECT_THAT(trace.stacks.lines_of(trace.block_stacks.at(0)),
              ElementsAre("net.py:8 forward", "train.py:3 main", "mm"));
  EXPECT_EQ(trace.failures.at(0).capacity, 512U);
}

TEST_F(ProfileReader, SaysWhatIsWrongWithOtherJson) {
  EXPECT_THAT(refusal_of(profile_of(span_event("aten::add", "cpu_op", 1, 1))),
              HasSubstr("profile_memory=True"));
  EXPECT_THAT(refusal_of(R"({"name": 1})"), HasSubstr("no 'traceEvents'"));
  EXPECT_THAT(refusal_of(R"({"traceEvents": [{"name" 1}]})"), HasSubstr("offset"));
  EXPECT_THAT(refusal_of(R"({"traceEvents": )" + std::string(500, '[')), HasSubstr("100"));
}

}  // namespace
}  // namespace berth::testing
