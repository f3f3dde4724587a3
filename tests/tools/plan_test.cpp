#include <csignal>
#include <filesystem>
#include <random>
#include <thread>

#include "tests/tools/command.hpp"

namespace berth::testing {
namespace {

class PlanCommand : public Command {
 protected:
  [[nodiscard]] static std::string text_of(const std::string& path) {
    std::ostringstream text;
    text << std::ifstream(path).rdbuf();
    return text.str();
  }

  std::string output = folder.path() + "/plan.csv";
  /// At most 14 bytes are live, but the alignments leave a gap in every layout.
  std::string gapped = folder.write("id,lower,upper,size,alignment\na,0,2,10,8\nb,1,3,4,8\n", "gapped");
};

TEST_F(PlanCommand, TheOutputIsTheInputWithAnOffset) {
  const std::string input =
      folder.write("Note;ID;offset;lower;upper;size\n\"a;b\";x;0;0;2;10\n=1+1;y;-1;1;2;3\n-4;z;;2;3;13\n");
  const Outcome outcome = run({"plan", input});
  EXPECT_EQ(outcome.out,
            "Note;ID;lower;upper;size;offset\n\"a;b\";x;0;2;10;0\n'=1+1;y;1;2;3;10\n-4;z;2;3;13;0\n");
  EXPECT_EQ(outcome.err, "berth: the plan takes 13 bytes: no plan is smaller\n");
  EXPECT_EQ(run({"plan", folder.write(outcome.out)}).out, outcome.out);
}

TEST_F(PlanCommand, KeepsTheOffsetsThatItsInputFixes) {
  const auto plan_of = [&](const std::string& rows) {
    return run({"plan", folder.write("id,lower,upper,size,offset\n" + rows), "--json"});
  };
  const nlohmann::json around = plan_of("a,0,3,10,20\nb,0,2,20,\nc,1,3,5,\nd,5,6,1,7\ne,4,4,9,3\n").json();
  EXPECT_EQ(around["offsets"], nlohmann::json({20, 0, 30, 7, 3}));
  EXPECT_EQ(around["outcome"], "optimal");
  // The gap below the fixed buffer is too small, and only the exact search could prove that.
  const nlohmann::json gap = plan_of("a,0,2,10,5\nb,0,2,8,\n").json();
  EXPECT_EQ(gap["offsets"], nlohmann::json({5, 15}));
  EXPECT_EQ(gap["outcome"], "best_found");

  EXPECT_THAT(plan_of("a,0,2,10,0\nb,1,3,4,8\nc,0,1,1,\n").err,
              HasSubstr("the offset of 'b' lacks its alignment, or overlaps"));
  EXPECT_THAT(plan_of("a,0,2,10,0\nb,1,3,4,64\n").err, HasSubstr("every buffer has an offset, and keeps it"));
  const Outcome outdated = plan_of("a,0,2,10,0\nb,1,3,4,8\n");
  EXPECT_THAT(outdated.err, HasSubstr("all offsets are replaced"));
  EXPECT_EQ(outdated.json()["capacity_bytes"], 14);
}

TEST_F(PlanCommand, PlannedReadsAPlanThatIsGzippedOrHasARowOfTotals) {
  ASSERT_EQ(run({"plan", trace, "-o", output}).status, 0);
  ASSERT_EQ(run({"plan", trace, "-o", output + ".gz"}).status, 0);
  for (const std::string& plan :
       {output + ".gz", folder.write(text_of(output) + "Total,10,30,6291456,1280,6291456\n", "totals")}) {
    const nlohmann::json json =
        run({"replay", trace, "--raw", "--policy", "planned:plan=" + plan, "--json"}).json();
    EXPECT_EQ(json["peak_reserved_bytes"], 4_MiB) << plan;
    EXPECT_EQ(json["planned_allocations"], 5) << plan;
  }
}

TEST_F(PlanCommand, NoCommandOverwritesAFileThatItReads) {
  ASSERT_EQ(run({"plan", trace, "-o", output}).status, 0);
  const std::string before = text_of(trace) + text_of(output);
  const std::string planned = "planned:plan=" + output;
  for (const std::vector<std::string>& words : std::vector<std::vector<std::string>>{
           {"replay", trace, "--policy", "caching:record=" + trace},
           {"replay", trace, "--policy", planned + ",record=" + output},
           {"compare", trace, "--policy", planned, "--html", output},
           {"convert", trace, "--to", "snapshot", "--policy", planned, "-o", output}})
    EXPECT_THAT(run(words).err, HasSubstr("is the input too")) << words.front();
  EXPECT_EQ(text_of(trace) + text_of(output), before);
}

TEST_F(PlanCommand, TellsCannotFitFromNotFoundInTime) {
  const auto outcome_with = [&](const char* capacity, const char* seconds) {
    const Outcome outcome =
        run({"plan", gapped, "-o", output, "--json", "--capacity", capacity, "--time-limit", seconds});
    EXPECT_EQ(outcome.json()["lower_bound_bytes"], 14);
    return std::to_string(outcome.status) + " " + outcome.json()["outcome"].get<std::string>() + " " +
           outcome.err;
  };
  EXPECT_THAT(outcome_with("13", "100"), AllOf(HasSubstr("1 cannot_fit"), HasSubstr("more is live at once")));
  EXPECT_THAT(outcome_with("17", "100"),
              AllOf(HasSubstr("1 cannot_fit"), HasSubstr("ruled out every layout")));
  EXPECT_THAT(outcome_with("18", "0"), AllOf(HasSubstr("1 not_found"), HasSubstr("one may exist")));
  EXPECT_EQ(outcome_with("18", "100"), "0 fits ");
  EXPECT_EQ(text_of(output), "id,lower,upper,size,alignment,offset\na,0,2,10,8,8\nb,1,3,4,8,0\n");
}

TEST_F(PlanCommand, WritesAHeaderOnlyForAPlanThatFits) {
  const std::string input = folder.write("id,lower,upper,size\nconv/1,0,1,8\nconv_1,0,1,4\n");
  const std::string header = folder.path() + "/2-net.h";
  EXPECT_EQ(run({"plan", input, "--header", header, "--capacity", "4"}).status, 1);
  EXPECT_FALSE(std::filesystem::exists(header));
  EXPECT_EQ(run({"plan", input, "--header", header, "--alignment", "4"}).status, 0);
  EXPECT_THAT(text_of(header),
              AllOf(HasSubstr("#define PLAN_2_NET_CAPACITY 12u\n#define PLAN_2_NET_ALIGNMENT 4u\n"),
                    HasSubstr("_OFFSET_conv_1_0 0u\n#define PLAN_2_NET_OFFSET_conv_1 8u\n")));
}

TEST_F(PlanCommand, ATracesPlanReplaysAtItsPeakOnAnyBackend) {
  EXPECT_EQ(run({"plan", trace, "-o", output, "--json"}).json()["capacity_bytes"], 4_MiB);
  for (const char* const backend : {"sim", "host"}) {
    const nlohmann::json json =
        run({"replay", trace, "--raw", "--backend", backend, "--policy", "planned:plan=" + output, "--json"})
            .json();
    EXPECT_EQ(json["peak_reserved_bytes"], 4_MiB);
    EXPECT_EQ(json["planned_allocations"], 5);
    EXPECT_EQ(json["unplanned_allocations"], 0);
  }
}

TEST_F(PlanCommand, TheOffsetsGoToStandardOutputIfNoFileTakesThem) {
  EXPECT_THAT(run({"plan", gapped, "--header", folder.path() + "/net.h"}).out, HasSubstr("a,0,2,10,8,8\n"));
  EXPECT_EQ(run({"plan", gapped, "--json"}).json()["offsets"], nlohmann::json({8, 0}));
}

TEST_F(PlanCommand, WarnsOfABufferThatIsNeverLive) {
  EXPECT_THAT(run({"plan", folder.write("id,lower,upper,size\na,0,3,8\nb,1,1,100\nc,2,2,0\nd,2,2,1\n")}).err,
              HasSubstr("no room is kept for 'b' and 1 more, where lower equals upper"));
}

TEST_F(PlanCommand, CtrlCWritesTheBestSoFar) {
  std::mt19937_64 random(1);  // NOLINT(cert-msc32-c,cert-msc51-cpp): the same input each time.
  std::string rows = "id,lower,upper,size,alignment\n";
  for (std::size_t i = 0; i < 3000; ++i)
    rows += std::to_string(i) + "," + std::to_string(i) + "," + std::to_string(i + 20) + "," +
            std::to_string(1 + random() % 999) + ",64\n";
  const std::string input = folder.write(rows);
  // An OpenCL driver that an earlier test loaded may have set a handler with the flag that is awaited here.
  ASSERT_NE(std::signal(SIGINT, SIG_DFL), SIG_ERR);
  std::thread user([] {
    for (struct sigaction now{};
         sigaction(SIGINT, nullptr, &now) == 0 && (static_cast<unsigned>(now.sa_flags) & SA_RESETHAND) == 0;)
      std::this_thread::yield();
    static_cast<void>(raise(SIGINT));
  });
  const Outcome outcome = run({"plan", input, "-o", output, "--time-limit", "1000", "--json"});
  user.join();
  EXPECT_EQ(outcome.status, 0);
  EXPECT_EQ(outcome.json()["interrupted"], true);
  EXPECT_EQ(run({"inspect", output, "--json"}).json()["allocations"], 3000);
}

TEST_F(PlanCommand, BadInputIsNamedAndLeavesTheOldPlan) {
  ASSERT_EQ(run({"plan", gapped, "-o", output}).status, 0);
  const std::string before = text_of(output);
  for (const auto& [rows, cause] : std::vector<std::pair<std::string, std::string>>{
           {"a,0,1,1\nb,0,1,18446744073709551615\n", "line 3: with the size of 'b', the sizes overflow"},
           {"a,2,1,1\n", "line 2: the lifetime of 'a' is reversed"},
           {"a,0,1,1\na,1,2,1\n", "line 3: the id 'a' is repeated"},
           {"", "it has no buffers"}}) {
    const Outcome outcome = run({"plan", folder.write("id,lower,upper,size\n" + rows), "-o", output});
    EXPECT_EQ(outcome.status, 2);
    EXPECT_THAT(outcome.err, HasSubstr(cause));
  }
  EXPECT_THAT(run({"plan", gapped, "--time-limit", "-1"}).err, HasSubstr("'-1' is not a number of seconds"));
  EXPECT_THAT(run({"plan", output, "-o", output}).err, HasSubstr("is the input too"));
  EXPECT_THAT(run({"plan", gapped, "-o", ""}).err, HasSubstr("-o needs a file"));
  for (const std::string& header : {folder.path() + "/./plan.csv", std::string("-")})
    EXPECT_THAT(run({"plan", gapped, "-o", output, "--header", header}).err, HasSubstr("a file of its own"));
  EXPECT_EQ(text_of(output), before);
}

}  // namespace
}  // namespace berth::testing
