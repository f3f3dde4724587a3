#include <random>

#include "tests/tools/command.hpp"

// Advice is a promise. tests/python/test_origins.py runs the lines that it prints for real scripts.

namespace berth::testing {
namespace {

using pickled::event;
using pickled::list;

constexpr std::uint64_t base = 0x7f00'0000'0000;

class Advice : public Command {
 protected:
  [[nodiscard]] nlohmann::json compare(const std::string& contents, std::vector<std::string> flags = {}) {
    flags.insert(flags.begin(), {"compare", folder.write(contents, "compared"), "--json"});
    return run(flags).json()["traces"][0];
  }

  [[nodiscard]] static std::string verdict_of(const nlohmann::json& answer) { return answer["advice"]; }

  /// One block comes and goes, with `earlier` bytes live throughout.
  [[nodiscard]] static std::string profile(int device_type, std::size_t earlier, std::size_t reserved = 0) {
    const auto memory = [&](const std::string& bytes, std::size_t total) {
      return R"({"name": "[memory]", "ts": 1, "args": {"Addr": 8, "Device Id": 0, "Device Type": )" +
             std::to_string(device_type) + R"(, "Bytes": )" + bytes + R"(, "Total Allocated": )" +
             std::to_string(total) + R"(, "Total Reserved": )" + std::to_string(reserved) + "}}";
    };
    return "[" + memory("4194304", earlier + 4_MiB) + "," + memory("-4194304", earlier) + "]";
  }
};

/// Loads weights by way of temporaries, and repeats a step. Returns the whole snapshot, and its second half.
std::pair<std::string, std::string> run_and_its_second_half(std::uint64_t seed) {
  std::mt19937_64 random(seed);
  std::vector<std::string> events;
  std::vector<std::string> segments;
  const auto allocate = [&](std::size_t bytes) {
    events.push_back(event("alloc", base + events.size() * 1_GiB, bytes));
    return event("free_completed", base + (events.size() - 1) * 1_GiB, bytes);
  };
  for (int weight = 0; weight < 12; ++weight) {
    const std::size_t bytes = (2 + random() % 58) * 1_MiB + 512;
    std::string free_temporary = allocate(2 * bytes);
    segments.push_back(pickled::segment(0, base + events.size() * 1_GiB, 1_GiB,
                                        {pickled::block("active_allocated", 1_GiB, bytes)}));
    allocate(bytes);
    events.push_back(std::move(free_temporary));
  }
  for (int step = 0; step < 4; ++step) {
    std::mt19937_64 same(seed);
    std::vector<std::string> frees;
    for (int block = 0; block < 30; ++block) {
      frees.push_back(allocate((2 + same() % 88) * 1_MiB + 512));
      if (same() % 5 >= 2) continue;
      std::swap(frees[same() % frees.size()], frees.back());
      events.push_back(frees.back());
      frees.pop_back();
    }
    events.insert(events.end(), frees.begin(), frees.end());
  }
  const std::vector half(events.begin() + std::ssize(events) / 2, events.end());
  return {pickled::snapshot(segments, {list(events)}), pickled::snapshot(segments, {list(half)})};
}

TEST_F(Advice, WhatASnapshotsSecondHalfAdvisesGetsAllOfItThrough) {
  for (std::uint64_t seed = 0; seed < 4; ++seed) {
    const auto [whole, half] = run_and_its_second_half(seed);
    for (const auto& [policy, kind] : {std::pair("", "with_raw_pointers"),
                                       {"arena", "with_raw_pointers"},
                                       {"compacting", "with_handles"}}) {
      const nlohmann::json answer = *policy == '\0' ? compare(half) : compare(half, {"--policy", policy});
      const std::string spec = answer[kind].at("spec");
      const nlohmann::json replayed = run({"replay", folder.write(whole), "--policy", spec, "--json"}).json();
      EXPECT_EQ(replayed["peak_live_bytes"], answer["peak_live_bytes"]);
      EXPECT_EQ(replayed["failed_allocations"], 0) << spec << " for seed " << seed;
      EXPECT_EQ(spec.ends_with("GiB"), *policy != '\0') << spec;
    }
  }
}

TEST_F(Advice, AFileThatCannotShowTheWholeRunGivesNoCapacity) {
  for (const nlohmann::json& answer :
       {compare(profile(0, 0)), compare(profile(0, 0), {"--capacity", "64MiB"})}) {
    EXPECT_THAT(answer["warnings"].dump(), HasSubstr("such as a model's weights"));
    EXPECT_THAT(verdict_of(answer), AllOf(HasSubstr("does not show the whole run"), Not(HasSubstr("fits"))));
    EXPECT_EQ(answer["with_raw_pointers"]["lines"][0],
              "python -m berth run --device cpu --policy paged SCRIPT");
    EXPECT_TRUE(answer["with_handles"].is_null());
  }
  EXPECT_TRUE(compare(profile(0, 0), {"--policy", "arena"})["with_raw_pointers"].is_null());
}

TEST_F(Advice, TheSavingIsMeasuredAgainstWhatTheRunHeld) {
  EXPECT_THAT(verdict_of(compare(profile(1, 96_MiB, 400_MiB))),
              HasSubstr("holds 100.00 MiB, 75% less than the 400.00 MiB that the run held"));
  const std::string heading = "# berth-recording 1\n# backend host\n# policy arena:capacity=16MiB\n";
  const std::string verdict = verdict_of(compare(heading + "op,id,bytes,stream\nalloc,0,4194304,0\n"));
  EXPECT_THAT(verdict, AllOf(HasSubstr("75% less than the 16.00 MiB that the run held under arena"),
                             Not(HasSubstr("PyTorch"))));
}

TEST_F(Advice, ALineIsGivenOnlyForADeviceThatItRunsOn) {
  const nlohmann::json amd = compare(profile(6, 96_MiB, 400_MiB));
  EXPECT_TRUE(amd["with_raw_pointers"].is_null());
  EXPECT_THAT(verdict_of(amd), HasSubstr("no backend for the run's kind of device, 'hip'"));
  const nlohmann::json rmm = compare("Action,Pointer,Size,Stream\nallocate,0x10,4096,0\n");
  EXPECT_THAT(rmm["with_raw_pointers"]["lines"].dump(), Not(HasSubstr("berth run")));
  EXPECT_THAT(verdict_of(rmm), HasSubstr("The program must be changed"));
}

TEST_F(Advice, AnotherDeviceThatNeedsMoreIsNamed) {
  const auto blocks = [](std::size_t count, std::size_t bytes) {
    std::vector<std::string> events(count,
                                    event("alloc", base, bytes) + event("free_completed", base, bytes));
    return list(events);
  };
  const nlohmann::json answer =
      compare(pickled::snapshot({}, {blocks(1, 30_GiB), blocks(5, 1_GiB)}), {"--capacity", "24GiB"});
  EXPECT_THAT(verdict_of(answer),
              AllOf(HasSubstr("Device 1 fits"),
                    HasSubstr("device 0 needs at least 30.00 GiB, so the job does not fit")));
  EXPECT_TRUE(answer["with_raw_pointers"].is_null());

  const std::string both = folder.write(pickled::snapshot({}, {blocks(1, 30_GiB), blocks(5, 1_GiB)}), "both");
  EXPECT_EQ(run({"compare", both, "--capacity", "24GiB"}).status, 1);
  EXPECT_EQ(run({"compare", both, "--capacity", "24GiB", "--device", "1"}).status, 0);
  EXPECT_THAT(run({"convert", both, "-o", "-"}).out, HasSubstr("device 0 needs at least 30.00 GiB"));
}

TEST_F(Advice, WhatARunHeldBeforeItsFileBeganIsNoSureSaving) {
  const std::string weights =
      pickled::segment(0, base, 1_GiB, {pickled::block("active_allocated", 100_MiB, 100_MiB)});
  const std::string step =
      event("alloc", base + 100_MiB, 50_MiB) + event("free_completed", base + 100_MiB, 50_MiB);
  const std::string mid_run = pickled::snapshot({weights}, {list({step})});
  EXPECT_THAT(verdict_of(compare(mid_run)), HasSubstr("already held 1.00 GiB when the file begins"));
  EXPECT_THAT(verdict_of(compare(mid_run, {"--capacity", "512MiB"})),
              AllOf(HasSubstr("the recorded part only"), Not(HasSubstr("no change is needed"))));
  EXPECT_THAT(verdict_of(compare(mid_run, {"--capacity", "2GiB"})), Not(HasSubstr("the recorded part only")));
}

TEST_F(Advice, ASmallBlockAfterTheFailureDoesNotMakeTheRunFit) {
  const std::string rows = "op,id,bytes,stream\nalloc,1,8388608,0\noom,0,8388608,0\nfree,1,,0\nalloc,2,8,0\n";
  EXPECT_THAT(verdict_of(compare(rows, {"--capacity", "12MiB", "--policy", "paged"})),
              AllOf(HasSubstr("does not fit"), HasSubstr("none of the policies that were compared")));
}

TEST_F(Advice, AGraphsIdlePoolIsNoFreeMemory) {
  const std::string pool =
      pickled::dict({{"address", pickled::integer(base)},
                     {"total_size", pickled::integer(4_GiB)},
                     {"segment_pool_id", list({pickled::integer(0), pickled::integer(1)})}});
  const std::string other =
      pickled::segment(0, 2 * base, 4_GiB, {pickled::block("active_allocated", 4_GiB, 4_GiB)});
  const std::vector events{event("segment_alloc", base, 4_GiB), event("alloc", base, 3_GiB),
                           event("free_completed", base, 3_GiB), event("segment_alloc", 2 * base, 4_GiB),
                           event("alloc", 2 * base, 4_GiB)};
  const std::string path = folder.write(pickled::snapshot({pool, other}, {list(events)}), "graph");
  for (const std::string& contents :
       {pickled::snapshot({pool, other}, {list(events)}), run({"convert", path}).out}) {
    const nlohmann::json answer = compare(contents, {"--capacity", "5GiB", "--policy", "paged"});
    EXPECT_EQ(answer["peak_live_bytes"], 4_GiB);
    EXPECT_EQ(answer["policies"][0]["least_capacity_bytes"], 8_GiB);
    EXPECT_THAT(verdict_of(answer), HasSubstr("does not fit"));
  }
}

TEST_F(Advice, APolicyThatGetsThroughAlsoFits) {
  const std::string waiting =
      "op,id,bytes,stream,capacity\nalloc,1,8388608,0\ndefer,1,,0\noom,0,8388608,0,12582912\n";
  const std::string grows_later = waiting + "free,1,,0\nalloc,2,8388608,0\nalloc,3,8388608,0\n";
  for (const auto& [rows, fits] : {std::pair(waiting, true), {grows_later, false}}) {
    const nlohmann::json answer = compare(rows, {"--capacity", "12MiB", "--policy", "paged"});
    EXPECT_EQ(answer["policies"][0]["completed"], fits);
    EXPECT_EQ(answer["out_of_memory"][0]["gets_through"].dump().find("paged") != std::string::npos, fits);
  }
}

TEST_F(Advice, AProfilesEarlierBlocksCanSpillIfTheProgramChanges) {
  const nlohmann::json answer = compare(profile(1, 100_MiB, 110_MiB), {"--capacity", "80MiB"});
  EXPECT_EQ(answer["with_handles"]["spec"], "tiered:capacity=80MiB");
  EXPECT_THAT(verdict_of(answer), HasSubstr("fits in 80.00 MiB only if the program is changed"));
}

TEST_F(Advice, ALeakGetsNoCapacity) {
  std::string rows = "op,id,bytes,stream,site\n";
  for (int step = 0; step < 9; ++step)
    rows += "alloc," + std::to_string(step) + ",1048576,0,job.py:4 main\nmark,,,\n";
  const nlohmann::json answer = compare(rows, {"--capacity", "64MiB"});
  EXPECT_THAT(verdict_of(answer), ::testing::StartsWith("Fix the leak at job.py:4 main first"));
  EXPECT_THAT(verdict_of(answer), HasSubstr("The steps so far fit in 64.00 MiB"));
  EXPECT_EQ(answer["with_raw_pointers"]["spec"], "paged");
}

TEST_F(Advice, ALongTracesEstimatesPassAndAreCloseToTheLeast) {
  const std::string path = folder.path() + "/long.csv";
  ASSERT_EQ(run({"generate", "serving", "--steps", "650", "-o", path}).status, 0);
  const nlohmann::json answer =
      run({"compare", path, "--policy", "paged", "--policy", "arena", "--json"}).json()["traces"][0];
  EXPECT_EQ(answer["is_estimated"], true);
  for (const nlohmann::json& policy : answer["policies"]) {
    const std::size_t least = policy["least_capacity_bytes"];
    const auto status_in = [&](std::size_t capacity) {
      return run({"replay", path, "--policy", policy["policy"], "--capacity", std::to_string(capacity)})
          .status;
    };
    EXPECT_EQ(status_in(least), 0) << policy["policy"];
    EXPECT_LT(least,
              answer["peak_live_bytes"].get<std::size_t>() * (policy["policy"] == "paged" ? 103 : 125) / 100);
  }
}

}  // namespace
}  // namespace berth::testing
