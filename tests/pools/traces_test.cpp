#include <sys/wait.h>
#include <unistd.h>

#include "api/check/model.hpp"
#include "bench/replay/replay.hpp"
#include "bench/trace/read_trace.hpp"
#include "tests/pools/pools.hpp"
#include "tests/tools/command.hpp"

// Pools in recordings, in replays and in the command's answers.

namespace berth::testing {
namespace {

class PoolsInTraces : public Command {
 protected:
  /// Two pools of 8 MiB take turns, beside 2 MiB in the default pool.
  [[nodiscard]] std::string record_turns(const std::string& name = "trainer") const {
    std::string file = folder.path() + "/turns.csv";
    const auto memory = make_allocator("host", "paged:record=" + file);
    const FilledBlocks plain(*memory, "", {2_MiB});
    const FilledBlocks trainer(*memory, name, {4_MiB, 4_MiB});
    memory->sleep();
    void* const cache = memory->allocate(2_MiB, {.pool = "generator", .reserve = 1_GiB});
    EXPECT_TRUE(memory->try_resize(cache, 8_MiB));
    memory->sleep("generator", {.keep = false});
    memory->wake(name);
    memory->deallocate(cache);
    return file;
  }

  [[nodiscard]] std::string complaint_about(const std::string& rows) {
    return run({"inspect", folder.write("op,id,bytes,stream\n" + rows)}).err;
  }
};

TEST_F(PoolsInTraces, AReplayOfARandomRunHasItsPeaksAndItsContents) {
  const std::string file = folder.path() + "/run.csv";
  const std::string recorded_there = ",record=" + file;
  for (const std::string policy : {"paged:page=64KiB", "caching:check=off", "compacting:capacity=64MiB"}) {
    for (std::uint64_t seed = 1; seed <= 3; ++seed) {
      SCOPED_TRACE(policy + ", seed " + std::to_string(seed));
      const auto memory = make_allocator("host", policy + recorded_there);
      detail::Model model(*memory);
      for (const detail::Step& step : detail::generate_steps(seed, 600, 1_MiB, 16, detail::Mix::with_pools)) {
        if (step.call != detail::Step::Call::reset_peaks) model.take(step);
      }
      const bench::Trace recorded = bench::read_trace(file, {});
      const bench::ReplayResult again = replay(recorded, *make_allocator("host", policy), {.verify = true});
      EXPECT_TRUE(again.succeeded()) << again.first_failure;
      EXPECT_EQ(again.stats.peak_live_bytes, memory->stats().peak_live_bytes);
      EXPECT_EQ(again.stats.peak_reserved_bytes, memory->stats().peak_reserved_bytes);
      EXPECT_EQ(again.stats.spilled_bytes, memory->stats().spilled_bytes);
    }
  }
}

TEST_F(PoolsInTraces, ASleepingPoolDoesNotCountTowardsThePeakOrTheLeastCapacity) {
  const std::string file = record_turns();
  const nlohmann::json found = run({"inspect", file, "--json"}).json();
  EXPECT_EQ(found["peak_live_bytes"], 10_MiB);
  EXPECT_EQ(found["by_pool"][0]["name"], "trainer");
  EXPECT_EQ(found["by_pool"][0]["bytes_at_peak"], 8_MiB);
  EXPECT_THAT(run({"inspect", file}).out, AllOf(HasSubstr("generator"), HasSubstr("(default)")));
  EXPECT_EQ(run({"fit", file, "--policy", "paged", "--json"}).json()["least_capacity_bytes"], 10_MiB);
  EXPECT_EQ(run({"replay", file, "--policy", "paged", "--backend", "host", "--verify"}).status, 0);
}

TEST_F(PoolsInTraces, WhatCannotSleepNeedsRoomForBothPools) {
  const std::string file = record_turns();
  for (const char* const policy : {"torch", "arena"})
    EXPECT_GE(run({"fit", file, "--policy", policy, "--json"}).json()["least_capacity_bytes"], 18_MiB)
        << policy;
  const Outcome compared = run({"compare", file, "--html", folder.path() + "/report.html"});
  EXPECT_EQ(compared.status, 0) << compared.err;
  EXPECT_THAT(compared.out, HasSubstr("to sleep and back"));
  EXPECT_THAT(compared.out, Not(::testing::ContainsRegex("\n *paged[^\n]*needs Handles")));
}

TEST_F(PoolsInTraces, AWakeThatDoesNotFitIsAFailureWithADiagnosis) {
  const std::string file = folder.write(
      "op,id,bytes,stream\npool,a,,0\nalloc,1,4194304,0\nsleep,a,,0\npool,,,0\nalloc,2,4194304,0\nwake,a,,0\n"
      "pool,a,,0\nalloc,3,1,0\nresize,1,5,0\nfree,1,,0\n");
  const Outcome outcome = run({"replay", file, "--policy", "paged:capacity=6MiB"});
  EXPECT_EQ(outcome.status, 1);
  EXPECT_THAT(outcome.out, HasSubstr("it needed 2.00 MiB more"));
  EXPECT_THAT(outcome.err, HasSubstr("waking the pool 'a'"));
}

TEST_F(PoolsInTraces, ADiagnosisCountsWhatCouldNotSleepAndAWakesWholePages) {
  const std::string file = folder.write(
      "op,id,bytes,stream\npool,a,,0\nalloc,1,3145728,0\nsleep,a,,0\npool,b,,0\nalloc,2,4194304,0\nwake,a,,"
      "0\n");
  EXPECT_THAT(run({"replay", file, "--policy", "arena:capacity=6MiB", "--raw"}).out,
              AllOf(HasSubstr("it needed 1.00 MiB more"), HasSubstr("had 3.00 MiB of the live")));
  EXPECT_THAT(run({"replay", file, "--policy", "paged:capacity=7MiB"}).out,
              HasSubstr("It asked for 4.00 MiB"));
}

TEST_F(PoolsInTraces, AForkedChildsRecordingNeverHasItsSleepingPoolsAwakeTogether) {
  const auto memory = make_allocator("host", "paged:record=" + folder.path() + "/%p.csv");
  const FilledBlocks first(*memory, "first", {4_MiB});
  memory->sleep();
  const FilledBlocks second(*memory, "second", {4_MiB});
  memory->sleep();
  const FilledBlocks plain(*memory, "", {2_MiB});
  const pid_t child = fork();
  if (child == 0) _exit(memory->allocate(1_MiB) == nullptr ? 1 : 0);
  ASSERT_EQ(waitpid(child, nullptr, 0), child);
  EXPECT_EQ(bench::read_trace(folder.path() + "/" + std::to_string(child) + ".csv", {}).peak_live_bytes,
            4_MiB);
}

TEST_F(PoolsInTraces, AnyNameSurvivesARecordingAndAConversion) {
  for (const std::string name : {"=cmd", "'quoted', \"twice\"; more", "Modèle 7B", "12"}) {
    const std::string converted = folder.path() + "/converted.csv";
    ASSERT_EQ(run({"convert", record_turns(name), "--output", converted}).status, 0);
    EXPECT_THAT(bench::read_trace(converted, {}).pools, ElementsAre("", name, "generator"));
    EXPECT_EQ(bench::read_trace(converted, {}).peak_live_bytes, 10_MiB);
  }
}

TEST_F(PoolsInTraces, RowsThatNoRunCouldHaveWrittenAreNamed) {
  EXPECT_THAT(complaint_about("pool,a,,0\nsleep,a,,0\nalloc,1,1,0\n"),
              HasSubstr("line 4: the pool 'a' is asleep"));
  EXPECT_THAT(complaint_about("pool,a,,0\nalloc,1,1,0\nsleep,b,,0\n"),
              HasSubstr("'b' sleeps or wakes before"));
  EXPECT_THAT(complaint_about("alloc,1,1,0\nsleep,,,0\n"), HasSubstr("must name a pool"));
  EXPECT_THAT(complaint_about("grows_to,,5,0\nalloc,1,6,0\n"),
              HasSubstr("larger than the size that it grows to"));
  EXPECT_THAT(complaint_about("pool,a,,0\nalloc,1,1,0\nbind,1,,0\npin,1,,0\nsleep,a,,0\n"),
              HasSubstr("while a block is pinned"));
}

}  // namespace
}  // namespace berth::testing
