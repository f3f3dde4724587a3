#include "tests/tools/command.hpp"

#include "tests/support/surroundings.hpp"
#include "tests/support/test_device.hpp"

namespace berth::testing {
namespace {

TEST_F(Command, ListShowsBackendsPoliciesAndOptions) {
  registry.add_backend(
      {.name = "absent",
       .make = [](const Options&) { return nullptr; },
       .devices = []() -> std::vector<DeviceInfo> { throw Error(ErrorCode::unsupported, "no driver"); }});
  const Outcome text = run({"list"});
  EXPECT_EQ(text.status, 0);
  EXPECT_THAT(text.out, AllOf(HasSubstr("direct, caching, arena, compacting, paged, tiered"),
                              HasSubstr("mode=fit|bump"), HasSubstr("compacting (needs Handles)"),
                              HasSubstr("(required)"), HasSubstr("no driver")));
  const nlohmann::json backends = run({"list", "--json"}).json()["backends"];
  EXPECT_EQ(backends[0]["policies"][1]["options"][1]["name"], "step");
  EXPECT_EQ(backends[1]["name"], "cuda");
  EXPECT_EQ(backends[2]["name"], "opencl");
  EXPECT_EQ(backends[3]["name"], "sim");
  EXPECT_EQ(backends[4]["why_missing"], "no driver");
}

TEST_F(Command, ADriversPoolIsComparedButNotRecommended) {
  BERTH_SKIP_WITHOUT("cuda");
  const nlohmann::json result = run({"compare", trace, "--backend", "cuda", "--json"}).json()["traces"][0];
  EXPECT_THAT(result["policies"].dump(), HasSubstr("cuda-async"));
  EXPECT_THAT(result["with_raw_pointers"].dump(),
              AllOf(HasSubstr("--device cuda --policy paged"), Not(HasSubstr("cuda-async"))));
}

TEST_F(Command, APluginsPolicyIsListedAndCompared) {
  EXPECT_THAT(run({"list", "--plugin", plugin_file("slider")}).out,
              AllOf(HasSubstr("slider (needs Handles): first fit"), HasSubstr("libslider.so"),
                    HasSubstr("fault=none|")));
  const ScopedVariable plugins("BERTH_PLUGINS", plugin_file("toy_device"));
  const nlohmann::json slider =
      run({"compare", trace, "--backend", "toy", "--json"}).json()["traces"][0]["policies"].back();
  EXPECT_EQ(slider["policy"], "slider");
  EXPECT_EQ(slider["least_capacity_bytes"], 4_MiB);

  const Outcome missing = run({"inspect", trace, "--plugin", "missing.so"});
  EXPECT_EQ(missing.status, 2);
  EXPECT_THAT(missing.err, HasSubstr("cannot load the plugin 'missing.so'"));
}

TEST_F(Command, CompareGoesOnPastABrokenPolicy) {
  load_plugin(plugin_file("slider"), registry);
  const Outcome outcome = run({"compare", trace, "--policy", "slider:fault=throws", "--policy", "arena"});
  EXPECT_EQ(outcome.status, 0);
  EXPECT_THAT(outcome.out, AllOf(HasSubstr("failed"), HasSubstr("Use arena")));
  EXPECT_THAT(outcome.err, HasSubstr("too large for me"));
}

TEST_F(Command, CheckPassesASoundPolicyAndShowsWhatBreaksAnother) {
  const Outcome sound = run({"check", "--policy", "arena", "--steps", "100"});
  EXPECT_EQ(sound.status, 0);
  EXPECT_THAT(sound.out, HasSubstr("arena on host passed"));

  std::vector<std::string> words{"check", "--plugin", plugin_file("slider"), "--policy",
                                 "slider:fault=misaligns"};
  const Outcome broken = run(words);
  EXPECT_EQ(broken.status, 1);
  EXPECT_THAT(broken.out,
              AllOf(HasSubstr("FAILED"), HasSubstr("shortest failing sequence"), HasSubstr(".alignment = ")));
  words.insert(words.end(), {"--json", "--rule", "blocks_are_aligned"});
  EXPECT_EQ(run(words).json()["rules"][0]["outcome"], "failed");

  EXPECT_EQ(run({"check", "--policy", "arena", "--rule", "aligned"}).status, 2);
  EXPECT_EQ(run({"check", "--policy", "arena", "--seed", "-1"}).status, 2);
}

TEST_F(Command, OnlyASingleReplayIsRecorded) {
  const std::string recording = folder.path() + "/again.csv";
  EXPECT_EQ(run({"fit", trace, "--policy", "arena:record=" + recording}).status, 2);
  EXPECT_EQ(run({"replay", trace, "--policy", "compacting:record=" + recording}).status, 0);
  const nlohmann::json facts = run({"inspect", recording, "--json"}).json();
  EXPECT_EQ(facts["allocations"], 5);
  EXPECT_EQ(facts["recorded_policy"], "compacting");
}

TEST_F(Command, InspectGivesTheFacts) {
  const nlohmann::json json = run({"inspect", trace, "--json"}).json();
  EXPECT_EQ(json["allocations"], 5);
  EXPECT_EQ(json["allocated_bytes"], 6_MiB);
  EXPECT_EQ(json["peak_live_bytes"], 4_MiB);
  EXPECT_EQ(json["streams"], 1);
  EXPECT_TRUE(json.at("recorded_peak_reserved_bytes").is_null());
  EXPECT_EQ(run({"inspect", "--json", "--device", "0", snapshot}).json()["recorded_peak_reserved_bytes"],
            2_MiB);
  EXPECT_THAT(run({"inspect", snapshot}).out,
              AllOf(HasSubstr("PyTorch snapshot, device 0"), HasSubstr("2.00 MiB")));
}

TEST_F(Command, ReplayGivesEveryKey) {
  const Outcome outcome = run({"replay", trace, "--policy", "compacting", "--capacity", "4MiB", "--backend",
                               "host", "--verify", "--json"});
  EXPECT_EQ(outcome.status, 0);
  EXPECT_EQ(outcome.err, "");
  const nlohmann::json json = outcome.json();
  const nlohmann::json expected{{"allocations", 5},         {"allocated_bytes", 6_MiB},
                                {"peak_live_bytes", 4_MiB}, {"peak_reserved_bytes", 4_MiB},
                                {"failed_allocations", 0},  {"moved_bytes", 1_MiB},
                                {"remapped_bytes", 0},      {"spilled_bytes", 0},
                                {"verified_bytes", 6_MiB},  {"backend_calls", 1}};
  for (const auto& entry : expected.items()) EXPECT_EQ(json.at(entry.key()), entry.value()) << entry.key();
  EXPECT_GT(json["ns_per_event"], 0);
}

TEST_F(Command, ReplayAndFitSayWhenAGpusStreamsAreReplayedWithRawPointers) {
  const std::string on_two_streams =
      folder.write("op,id,bytes,stream\nreserved,0,2097152,0\nalloc,1,512,0\nalloc,2,512,7\n", "gpu.csv");
  for (const char* const command : {"replay", "fit"}) {
    EXPECT_THAT(run({command, on_two_streams, "--policy", "arena"}).out,
                HasSubstr("(simulated like CUDA), with raw pointers\n"));
    EXPECT_THAT(run({command, on_two_streams, "--policy", "compacting"}).out,
                HasSubstr("(simulated like CUDA), with Handles\n"));
    EXPECT_THAT(run({command, trace, "--policy", "arena"}).out, HasSubstr("(simulated), with Handles\n"));
  }
}

TEST_F(Command, ReplayThatDoesNotFitExitsWithOneAndSaysWhy) {
  const Outcome outcome = run({"replay", trace, "--policy", "compacting:capacity=4MiB", "--raw", "--json"});
  EXPECT_EQ(outcome.status, 1);
  EXPECT_EQ(outcome.json()["failed_allocations"], 1);
  EXPECT_THAT(outcome.err, HasSubstr("first at event 7: out of memory"));

  const Outcome unmade =
      run({"replay", trace, "--policy", "arena:capacity=2GiB", "--backend", "sim:memory=1GiB", "--json"});
  EXPECT_EQ(unmade.status, 1);
  EXPECT_EQ(unmade.json()["failed_allocations"], 5);
  EXPECT_EQ(run({"replay", trace, "--policy", "arena:max_blocks=1", "--json"}).json()["failed_allocations"],
            3);
}

TEST_F(Command, APolicyThatNeedsACapacityGetsItsLeast) {
  EXPECT_EQ(run({"fit", trace, "--policy", "arena", "--json"}).json()["least_capacity_bytes"], 6_MiB);
  EXPECT_THAT(run({"fit", trace, "--policy", "arena"}).out, HasSubstr("6.00 MiB (1.500x peak live)"));
  EXPECT_THAT(run({"replay", trace, "--policy", "arena"}).out, HasSubstr("arena:capacity=6291456 on sim"));

  const Outcome never = run({"fit", trace, "--policy", "arena:max_blocks=1", "--json"});
  EXPECT_EQ(never.status, 1);
  EXPECT_THAT(never.err, HasSubstr("raise max_blocks"));
  EXPECT_TRUE(never.json().at("least_capacity_bytes").is_null());
}

TEST_F(Command, CompareEndsWithAdviceAndALineToPaste) {
  const Outcome outcome = run({"compare", trace});
  EXPECT_EQ(outcome.status, 0);
  EXPECT_THAT(
      outcome.out,
      ::testing::ContainsRegex(
          "\ncompacting +4.00 MiB +1.000x +4.00 MiB +1.00 MiB +0 B +1 +0 +[0-9]+ ns +needs Handles\n"));
  EXPECT_THAT(outcome.out, AllOf(HasSubstr(", simulated\n"), HasSubstr("Use paged, which holds 4.00 MiB"),
                                 HasSubstr("run --policy paged SCRIPT")));
  const nlohmann::json advice =
      run({"compare", "--policy", "arena", "--policy", "compacting", trace, "--json"}).json()["summary"];
  EXPECT_EQ(advice["with_raw_pointers"]["spec"], "arena:capacity=7.5MiB");
  EXPECT_EQ(advice["with_handles"]["spec"], "compacting:capacity=4.4MiB");
  EXPECT_EQ(advice["with_handles"]["cost"].get<std::string>().substr(0, 23), "It moves 1.00 MiB: 17% ");
  EXPECT_THAT(run({"compare", trace, "--raw"}).out, Not(HasSubstr("Handles")));
  EXPECT_THAT(run({"compare", snapshot}).out, ::testing::ContainsRegex("\\(recorded run\\) +2.00 MiB"));
}

TEST_F(Command, CompareSaysWhatFitsInACapacity) {
  const nlohmann::json traces =
      run({"compare", trace, snapshot, "--capacity", "5MiB", "--json"}).json()["traces"];
  ASSERT_EQ(traces.size(), 2U);
  EXPECT_EQ(traces[0]["policies"][2]["policy"], "arena");
  EXPECT_EQ(traces[0]["policies"][2]["completed"], false);
  EXPECT_EQ(traces[0]["policies"][3]["completed"], true);

  const Outcome hopeless = run({"compare", trace, "--capacity", "3MiB", "--raw"});
  EXPECT_EQ(hopeless.status, 1);
  EXPECT_THAT(hopeless.out,
              AllOf(HasSubstr("does not fit"), HasSubstr("no policy would help: 4.00 MiB is live")));
}

TEST_F(Command, BadUsageAndInputExitWithTwoAndTheCause) {
  const std::vector<std::pair<std::vector<std::string>, std::string>> cases{
      {{}, "name a command: list, inspect, replay, fit, compare"},
      {{"compair", trace}, "Did you mean 'compare'?"},
      {{"--json", "list"}, "'--json' goes after the command"},
      {{"inspect"}, "TRACE is required"},
      {{"convert", trace, trace}, "not expected"},
      {{"convert", trace, "-o", trace}, "is the input too"},
      {{"generate", "servng"}, "Did you mean 'serving'?"},
      {{"inspect", trace, "--device", "-1"}, "--device"},
      {{"inspect", folder.write("op,id,bytes,stream\nfree,1,1,0\n", "bad")},
       "/bad: line 2: block 1 is freed"},
      {{"replay", trace}, "--policy is required"},
      {{"replay", trace, "--polcy", "arena"}, "no option '--polcy'. Did you mean '--policy'?"},
      {{"replay", trace, "--policy", "areena"}, "Did you mean 'arena'?"},
      {{"replay", trace, "--policy", "caching:stepp=1"}, "Did you mean 'step'?"},
      {{"replay", trace, "--policy", "arena", "--backend", "hsot"}, "Did you mean 'host'?"},
      {{"replay", trace, "--policy", "arena", "--capacity", "8G"}, "--capacity: '8G' is not a size"},
      {{"replay", trace, "--policy", "arena", "--capacity", "0"}, "--capacity: it must be at least 1"},
      {{"replay", trace, "--policy", "arena:capacity=1MiB", "--capacity", "2MiB"}, "drop one"},
      {{"replay", trace, "--policy", "caching", "--verify"}, "add --backend host"},
      {{"fit", trace, "--policy", "arena:capacity=1MiB"}, "leave the option 'capacity' out"}};
  for (const auto& [words, cause] : cases) {
    const Outcome outcome = run(words);
    EXPECT_EQ(outcome.status, 2) << cause;
    EXPECT_EQ(outcome.out, "");
    EXPECT_THAT(outcome.err, HasSubstr(cause));
  }
}

TEST_F(Command, ControlCharactersFromAFileNeverReachTheTerminal) {
  // An escape, a bell, a C1 control, and an overlong form of the escape.
  const std::string evil = "\x1b[2J\a\xc2\x9b\xe0\x80\x9b";
  const std::string rows = "op,id,bytes,stream\nalloc,1,100,0\n";
  const std::vector<std::string> files{
      "# berth-recording 1\n# policy " + evil + "\n# backend " + evil + "\n" + rows, rows + evil + ",1,1,0\n",
      rows + "alloc," + evil + ",1,0\n", "# berth-recording " + evil + "\n" + rows, "\x80\x04\x1b"};
  for (const std::string& contents : files) {
    const std::string path = folder.write(contents, "name" + evil);
    for (const std::vector<std::string>& words : {std::vector<std::string>{"inspect", path},
                                                  {"inspect", path, "--json"},
                                                  {"compare", path},
                                                  {"replay", path, "--policy", "arena"},
                                                  {"fit", path, "--policy", "arena"}}) {
      const Outcome outcome = run(words);
      EXPECT_THAT(outcome.out + outcome.err, HasSubstr("[2J"));
      for (const char* const control : {"\x1b", "\a", "\x9b"})
        EXPECT_THAT(outcome.out + outcome.err, Not(HasSubstr(control))) << words[0];
    }
  }
}

TEST_F(Command, AnyPathMakesJsonThatIsAscii) {
  const std::string path =
      folder.write("op,id,bytes,stream\nalloc,1,100,0\n", "\"\\\x7f\u00e9\U0001f600\xff.csv");
  const Outcome outcome = run({"inspect", path, "--json"});
  EXPECT_THAT(outcome.out, HasSubstr(R"(/\"\\\u007f\u00e9\ud83d\ude00\ufffd.csv",)"));
  EXPECT_EQ(outcome.json()["allocations"], 1);
}

TEST_F(Command, AFilePastALimitExitsWithTwo) {
  const Outcome outcome = run({"inspect", folder.write("\x80\x04" + std::string(200, '('))});
  EXPECT_EQ(outcome.status, 2);
  EXPECT_THAT(outcome.err, HasSubstr("offset 102: the pickle nests deeper"));
}

TEST_F(Command, HelpAndTheVersionAreNoErrors) {
  EXPECT_THAT(run({"replay", "--help"}).out, HasSubstr("--verify"));
  EXPECT_EQ(run({"--help"}).status, 0);
  EXPECT_EQ(run({"--version"}).out, "berth " + std::string(version()) + "\n");
}

TEST_F(Command, ProgressShowsOnlyOnATerminalAndIsErased) {
  EXPECT_EQ(run({"compare", trace, "--json"}).err, "");
  const Outcome outcome = run({"compare", trace, "--json"}, true);
  EXPECT_THAT(outcome.err, AllOf(HasSubstr("reading trace: 100%"), ::testing::EndsWith("\r\x1b[K")));
  EXPECT_TRUE(outcome.json().is_object());
}

}  // namespace
}  // namespace berth::testing
