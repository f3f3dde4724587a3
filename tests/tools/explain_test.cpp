#include <filesystem>

#include "tests/support/test_device.hpp"
#include "tests/tools/command.hpp"

// From a user's files to a cause and a decision.

namespace berth::testing {
namespace {

class Explain : public Command {
 protected:
  [[nodiscard]] std::string generated(const std::string& workload, const std::string& seed = "1") {
    std::string path = folder.path() + "/" + workload + ".csv";
    EXPECT_EQ(run({"generate", workload, "--seed", seed, "--steps", "2", "-o", path}).status, 0);
    return path;
  }

  [[nodiscard]] nlohmann::json diagnosis(std::vector<std::string> words) {
    words.insert(words.begin(), {"inspect", "--json"});
    return run(words).json()["out_of_memory"].at(0);
  }
};

TEST_F(Explain, EachCauseOfAReplayedFailureIsToldApart) {
  for (const char* const seed : {"1", "2", "3"}) {
    const nlohmann::json exhausted = diagnosis({generated("fragmentation", seed), "--capacity", "7GiB"});
    EXPECT_EQ(exhausted["cause"], "exhausted");
    EXPECT_THAT(exhausted["gets_through"].dump(), Not(HasSubstr("compacting")));

    const nlohmann::json split = diagnosis({generated("fragmentation", seed), "--capacity", "8.1GiB"});
    EXPECT_EQ(split["cause"], "split");
    EXPECT_THAT(split["gets_through"].dump(), AllOf(HasSubstr("compacting"), Not(HasSubstr("arena"))));

    const nlohmann::json stranded = diagnosis({generated("streams", seed), "--capacity", "9GiB"});
    EXPECT_EQ(stranded["cause"], "stranded");
    EXPECT_THAT(stranded["gets_through"].dump(), HasSubstr("caching"));
  }
}

TEST_F(Explain, EachCauseOfARecordedFailureIsToldApart) {
  const auto cause_after = [&](const std::string& rows) {
    return diagnosis({folder.write("op,id,bytes,stream,capacity\nsegment_alloc,0,8192,0\n" + rows +
                                   "oom,0,4096,0,8192\n")})["cause"];
  };
  EXPECT_EQ(cause_after("alloc,0,5120,0\n"), "exhausted");
  EXPECT_EQ(cause_after("alloc,0,5120,0\nfree,0,5120,0\n"), "cached");
  EXPECT_EQ(cause_after("alloc,3072,2048,0\n"), "split");
  EXPECT_EQ(cause_after("alloc,0,5120,0\nuse,0,,1\ndefer,0,,0\n"), "stranded");
}

TEST_F(Explain, ASplitIsNotBlamedForATraceThatCouldNeverFit) {
  const std::string path = folder.write(
      "op,id,bytes,stream\nalloc,1,1024,0\nalloc,2,1024,0\nfree,1,1024,0\nalloc,3,2048,0\nalloc,4,8192,0\n");
  const nlohmann::json failure = diagnosis({path, "--capacity", "3KiB", "--policy", "arena:mode=bump"});
  EXPECT_EQ(failure["event"], 4);
  EXPECT_THAT(failure["remedy"].get<std::string>(), HasSubstr("Later 11.00 KiB is live"));
}

TEST_F(Explain, TheRequestThatARunEndedWithCountsInTheAdvice) {
  const std::string rows = "op,id,bytes,stream,capacity\nalloc,1,4194304,0\noom,0,67108864,0,33554432\n";
  const std::string ended = folder.write(rows, "ended");
  const Outcome outcome = run({"compare", ended, "--capacity", "32MiB", "--json"});
  EXPECT_EQ(outcome.status, 1);
  EXPECT_THAT(outcome.json()["summary"]["advice"].dump(), HasSubstr("68.00 MiB is live at once"));
  EXPECT_EQ(
      run({"compare", ended, "--policy", "arena", "--json"}).json()["summary"]["with_raw_pointers"]["spec"],
      "arena:capacity=85MiB");
  EXPECT_EQ(run({"inspect", ended, "--capacity", "32MiB", "--json"}).json()["out_of_memory"].size(), 2U);
  const auto survived = run({"compare", folder.write(rows + "alloc,2,1048576,0\n"), "--capacity", "32MiB"});
  EXPECT_EQ(survived.status, 0);
  EXPECT_THAT(survived.out, HasSubstr("survived"));
}

TEST_F(Explain, ASegmentThatCouldNotBeHadIsNoSplit) {
  const std::string path = folder.write(
      "op,id,bytes,stream,capacity\nsegment_alloc,0,8192,0\nalloc,0,8192,0\noom,0,4096,0,16384\n");
  EXPECT_EQ(diagnosis({path})["cause"], "unusable");
}

TEST_F(Explain, AFailureOnAnotherDeviceIsPointedOut) {
  const std::string path = folder.write(pickled::snapshot(
      {}, {pickled::list({pickled::event("alloc", 0, 8), pickled::event("free_completed", 0, 8)}),
           pickled::list({pickled::event("oom", 0, 8)})}));
  EXPECT_THAT(run({"inspect", path}).err, HasSubstr("add --device 1"));
}

TEST_F(Explain, CompareShowsWhatEachStepBelowThePeakCosts) {
  const nlohmann::json answer = run({"compare", trace, "--capacity", "3MiB", "--json"}).json()["traces"][0];
  EXPECT_EQ(answer["with_handles"]["spec"], "tiered:capacity=3MiB");
  EXPECT_TRUE(answer["with_raw_pointers"].is_null());
  EXPECT_EQ(run({"fit", trace, "--policy", "tiered", "--json"}).json()["least_capacity_bytes"], 2_MiB);
  EXPECT_THAT(run({"compare", trace}).out,
              ::testing::ContainsRegex("\n *3.60 MiB +0.900x +[0-9.]+ MiB +[0-9.]+ MiB "));
  const nlohmann::json once = run({"replay", trace, "--policy", "tiered:capacity=3MiB,tiers=zstd",
                                   "--backend", "host", "--verify", "--json"})
                                  .json();
  EXPECT_EQ(once["verified_bytes"], 6_MiB);
  EXPECT_GT(once["spilled_bytes"], 0);
  EXPECT_EQ(once["tiers"][0]["name"], "zstd");
}

TEST_F(Explain, InspectRanksCallSitesAtThePeak) {
  const std::string path = folder.write(
      "op,id,bytes,stream,site\nalloc,1,10,0,small\nalloc,2,500,0,brief\nfree,2,500,0\nalloc,3,400,1,large\n"
      "alloc,4,300,1,large\n");
  const nlohmann::json facts = run({"inspect", path, "--json"}).json();
  EXPECT_EQ(facts["by_call_site"][0]["name"], "large");
  EXPECT_EQ(facts["by_call_site"][0]["bytes_at_peak"], 700);
  EXPECT_EQ(facts["by_call_site"][1]["name"], "small");
  EXPECT_EQ(facts["by_stream"].size(), 2U);
}

TEST_F(Explain, ASeedGivesOneTrace) {
  for (const char* const workload : {"serving", "experts", "streams", "fragmentation"}) {
    const auto with_seed = [&](const char* seed) {
      return run({"generate", workload, "--steps", "3", "--seed", seed}).out;
    };
    EXPECT_EQ(with_seed("5"), with_seed("5"));
    EXPECT_NE(with_seed("5"), with_seed("6"));
  }
}

TEST_F(Explain, ConvertKeepsThePeaksBothWays) {
  const std::string rmm = folder.write(
      "Thread,Time,Action,Pointer,Size,Stream\n1,1,allocate,0x10,256,0\n1,2,allocate,0x200,700,0x5\n"
      "1,3,free,0x10,256,0x5\n1,4,free,0x10,256,0\n",
      "rmm.csv");
  for (const std::string& source : {trace, snapshot, rmm, generated("streams")}) {
    const nlohmann::json before = run({"inspect", source, "--json"}).json();
    std::string path = source;
    for (const char* const name : {"/a.pickle", "/b.csv.gz", "/c.pickle"}) {
      const std::string input = std::exchange(path, folder.path() + name);
      ASSERT_EQ(run({"convert", input, "-o", path}).status, 0);
      const nlohmann::json after = run({"inspect", path, "--json"}).json();
      for (const char* const key : {"allocations", "peak_live_bytes", "streams", "steps", "warnings"})
        EXPECT_EQ(after[key], before[key]) << source << " as " << name << ": " << key;
      if (source == snapshot) {
        EXPECT_EQ(after["recorded_peak_reserved_bytes"], 2_MiB);
      }
    }
  }
}

TEST_F(Explain, AFolderOfRanksGetsASummaryAndPassesOverWhatCannotBeRead) {
  const std::string ranks = folder.path() + "/ranks";
  std::filesystem::create_directory(ranks);
  std::filesystem::copy(trace, ranks + "/rank10");
  std::filesystem::copy(snapshot, ranks + "/rank2");
  static_cast<void>(folder.write("op,id,bytes,stream\nfree,1,1,0\n", "ranks/rank3"));
  const Outcome outcome = run({"compare", ranks, "--json"});
  const nlohmann::json json = outcome.json();
  EXPECT_EQ(outcome.status, 2);
  EXPECT_THAT(outcome.err, HasSubstr("rank3: line 2"));
  EXPECT_EQ(json["traces"][0]["trace"], ranks + "/rank2");
  EXPECT_EQ(json["summary"]["traces"], 2);
  EXPECT_EQ(json["summary"]["largest_trace"], ranks + "/rank10");
  EXPECT_EQ(json["unreadable"].size(), 1U);
  EXPECT_THAT(run({"compare", ranks}).out, HasSubstr("All 2 traces, simulated"));
}

TEST_F(Explain, CsvOutputHasARowForEachPolicyAndNoFormula) {
  const std::string rows = run({"compare", trace, "--policy", "arena", "--policy", "paged", "--csv"}).out;
  EXPECT_THAT(rows,
              AllOf(::testing::StartsWith("trace,policy,"), HasSubstr(",arena,"), HasSubstr(",paged,")));
  EXPECT_EQ(std::count(rows.begin(), rows.end(), '\n'), 3);

  const std::string path = folder.write("op,id,bytes,stream,site\nalloc,1,8,0,\"=SUM(A1,A2)\"\n");
  const std::string converted = run({"convert", path}).out;
  EXPECT_THAT(converted, HasSubstr(",\"'=SUM(A1,A2)\"\n"));
  EXPECT_EQ(run({"inspect", folder.write(converted), "--json"}).json()["by_call_site"][0]["name"],
            "=SUM(A1,A2)");
}

TEST_F(Explain, AReplayUsesRealStreamsOnADevice) {
  const std::string path = folder.path() + "/streams.csv";
  ASSERT_EQ(run({"generate", "streams", "--size", "4MiB", "--steps", "3", "-o", path}).status, 0);
  for (const char* const backend : {"opencl", "cuda"}) {
    BERTH_SKIP_WITHOUT(backend);
    const nlohmann::json json = run({"replay", path, "--backend", backend, "--policy",
                                     "compacting:capacity=5MiB", "--verify", "--json"})
                                    .json();
    EXPECT_EQ(json["verified_bytes"], json["allocated_bytes"]) << backend;
  }
}

}  // namespace
}  // namespace berth::testing
