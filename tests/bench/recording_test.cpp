#include <fcntl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>

#include "api/check/model.hpp"
#include "bench/replay/replay.hpp"
#include "bench/replay/setup.hpp"
#include "bench/trace/output_file.hpp"
#include "bench/trace/read_trace.hpp"
#include "bench/trace/writers.hpp"
#include "tests/support/helpers.hpp"
#include "tests/support/scratch_folder.hpp"

namespace berth::testing {
namespace {

class Recording : public ::testing::Test {
 protected:
  [[nodiscard]] std::shared_ptr<AllocatorInterface> recorded(const std::string& policy) const {
    Spec spec = Spec::parse(policy);
    spec.set("record", file);
    return make_allocator("host", to_string(spec));
  }

  [[nodiscard]] std::string complaint_about(const std::string& text) const {
    try {
      static_cast<void>(bench::read_trace(folder.write(text), {}));
    } catch (const bench::TraceError& error) {
      return error.what();
    }
    return "none";
  }

  ScratchFolder folder;
  std::string file = folder.path() + "/run.csv";
};

TEST_F(Recording, NotesOnTensorsSteerOnlyAPolicyThatSpillsAndSurviveAConversion) {
  std::string text = "op,id,bytes,stream\nfile_tensor,,,0\nalloc,9,67108864,0\n";
  for (const char* const block : {"1", "2"})
    text += std::string("tensor,,,0\nalloc,") + block + ",4194304,0\n";
  // Only the second MiB of the file is used, and the first tensor is only read after it has come back.
  text += "at,,1048576,0\nread,9,1048576,0\ndone,,,0\n";
  for (int round = 0; round < 3; ++round) text += "read,1,4194304,0\ndone,,,0\nwrite,2,4194304,0\ndone,,,0\n";
  const bench::Trace original = bench::read_trace(folder.write(text), {});
  EXPECT_EQ(original.events.size(), 3U);
  {
    bench::OutputFile output(file);
    bench::write_csv(original, output);
    output.commit();
  }
  for (const bench::Trace& trace : {original, bench::read_trace(file, {})}) {
    const auto under = [&](const char* policy) {
      return bench::replay(trace, bench::Setup(default_registry(), "sim", policy).suited_to(trace), {});
    };
    EXPECT_FALSE(under("paged:capacity=9MiB").succeeded());
    EXPECT_EQ(under("tiered:capacity=9MiB").stats.spilled_bytes, 0U);
    const bench::ReplayResult tight = under("tiered:capacity=4MiB");
    EXPECT_TRUE(tight.succeeded());
    EXPECT_EQ(tight.stats.spilled_bytes, 16_MiB);
    EXPECT_EQ(tight.stats.restored_bytes, 24_MiB);
    EXPECT_THAT(under("tiered:capacity=3MiB").first_failure, HasSubstr("capacity"));
  }
  EXPECT_THAT(complaint_about("op,id,bytes,stream\nalloc,1,8,0\nat,,4,0\nread,1,5,0\n"),
              HasSubstr("past its end"));
  EXPECT_THAT(complaint_about("op,id,bytes,stream\nalloc,1,8,0\nwrite,2,5,0\n"), HasSubstr("not live"));
  EXPECT_THAT(complaint_about("op,id,bytes,stream\ntensor,,,0\nalloc,1,8,0\nresize,1,9,0\n"),
              HasSubstr("a tensor's"));
}

TEST_F(Recording, AReplayUnderTheSamePolicyHasTheSamePeaks) {
  for (const std::string policy :
       {"direct", "caching", "caching:capacity=9MiB", "caching:check=on", "arena:capacity=9MiB",
        "arena:capacity=99MiB,mode=bump", "compacting:capacity=9MiB", "compacting"}) {
    for (std::uint64_t seed = 1; seed <= 3; ++seed) {
      const auto memory = recorded(policy);
      detail::Model model(*memory);
      for (const detail::Step& step : detail::generate_steps(seed, 1500, 1_MiB)) {
        if (step.call != detail::Step::Call::reset_peaks) model.take(step);
      }
      const Stats run = memory->stats();
      const bench::Trace trace = bench::read_trace(file, {});
      EXPECT_EQ(trace.peak_live_bytes, run.peak_live_bytes);
      for (const std::string backend : {"sim", "host"}) {
        SCOPED_TRACE(::testing::Message() << policy << " on " << backend << ", seed " << seed);
        const bench::Setup setup = bench::Setup(default_registry(), backend, policy).suited_to(trace);
        const bench::ReplayResult again =
            replay(trace, *setup.make_allocator(), {.verify = backend == "host" && seed == 1});
        EXPECT_TRUE(again.succeeded()) << again.first_failure;
        EXPECT_EQ(again.stats.peak_live_bytes, run.peak_live_bytes);
        EXPECT_EQ(again.stats.peak_reserved_bytes, run.peak_reserved_bytes);
        EXPECT_EQ(again.stats.moved_bytes, run.moved_bytes);
      }
    }
  }
}

TEST_F(Recording, ARunWithRawPointersReplaysWithHandlesToo) {
  const auto memory = recorded("caching");
  void* const first = memory->allocate(1_MiB);
  void* const second = memory->reallocate(memory->allocate(2_MiB), 1_MiB);
  memory->deallocate(first);
  memory->deallocate(memory->allocate(2_MiB));
  memory->deallocate(second);
  const bench::Trace trace = bench::read_trace(file, {});
  const auto replay_with = [&](bool raw) {
    return replay(trace, *make_allocator("host", "compacting:capacity=3MiB"), {.raw = raw, .verify = true});
  };
  EXPECT_TRUE(replay_with(false).succeeded());
  EXPECT_FALSE(replay_with(true).succeeded());
}

TEST_F(Recording, AForkedChildWritesAFileOfItsOwnWithWhatItInherited) {
  file = folder.path() + "/100%%-%p.csv";
  const auto memory = recorded("caching");
  Handle inherited = memory->make_handle(1000);
  const pid_t child = fork();
  if (child == 0) {
    memory->make_handle(20).reset();
    inherited.reset();
    std::_Exit(0);
  }
  ASSERT_EQ(waitpid(child, nullptr, 0), child);
  memory->make_handle(300).reset();
  const auto peak_of = [&](pid_t process) {
    return bench::read_trace(folder.path() + "/100%-" + std::to_string(process) + ".csv", {}).peak_live_bytes;
  };
  EXPECT_EQ(peak_of(child), 1020U);
  EXPECT_EQ(peak_of(getpid()), 1300U);
}

TEST_F(Recording, TwoAllocatorsNeverShareAFile) {
  const Handle first = recorded("caching")->make_handle(1);
  const Handle second = recorded("caching")->make_handle(2);
  EXPECT_EQ(bench::read_trace(file, {}).peak_live_bytes, 1U);
  EXPECT_EQ(
      bench::read_trace(folder.path() + "/run." + std::to_string(getpid()) + ".csv", {}).peak_live_bytes, 2U);
}

TEST_F(Recording, AFullDiskIsReportedOnceAndFailsNoAllocation) {
  file = "/dev/full";
  const auto memory = recorded("caching");
  ErrorLog errors(*memory);
  for (int i = 0; i < 100; ++i) EXPECT_TRUE(memory->make_handle(100));
  EXPECT_THAT(errors.take(), ElementsAre(ErrorCode::file_failure));
}

TEST_F(Recording, ALimitOnItsSizeRaisesNoSignalAndWhatWasWrittenStillReads) {
  for (const char* name : {"/run.csv", "/run.csv.gz"}) {
    file = folder.path() + name;
    const auto memory = recorded("caching");
    ErrorLog errors(*memory);
    rlimit usual{};
    getrlimit(RLIMIT_FSIZE, &usual);
    const rlimit small{1001, usual.rlim_max};
    setrlimit(RLIMIT_FSIZE, &small);
    for (int i = 0; i < 100; ++i) memory->make_handle(12345).reset();
    setrlimit(RLIMIT_FSIZE, &usual);
    EXPECT_THAT(errors.take(), ElementsAre(ErrorCode::file_failure));
    EXPECT_EQ(bench::read_trace(file, {}).peak_live_bytes, 12345U);
  }
}

TEST_F(Recording, NorDoesAPipeWhoseReaderHasGone) {
  std::array<int, 2> ends{};
  ASSERT_EQ(pipe(ends.data()), 0);
  file = "/proc/self/fd/" + std::to_string(ends[1]);
  const auto memory = recorded("caching");
  ErrorLog errors(*memory);
  for (const int end : ends) close(end);
  EXPECT_TRUE(memory->make_handle(100));
  EXPECT_THAT(errors.take(), ElementsAre(ErrorCode::file_failure));
}

TEST_F(Recording, NeverGoesIntoAFileThatTheProgramHasOpenedInItsPlace) {
  const std::string own = folder.write("", "own");
  const int next_descriptor = open(own.c_str(), O_WRONLY | O_CLOEXEC);
  close(next_descriptor);
  auto memory = recorded("caching");
  ErrorLog errors(*memory);
  close(next_descriptor);
  ASSERT_EQ(open(own.c_str(), O_WRONLY | O_CLOEXEC), next_descriptor);
  memory->make_handle(100).reset();
  memory.reset();
  EXPECT_THAT(errors.take(), ElementsAre(ErrorCode::file_failure));
  EXPECT_EQ(std::filesystem::file_size(own), 0U);
  EXPECT_EQ(close(next_descriptor), 0);
}

TEST_F(Recording, AGzippedOneIsSmallAndWholeAfterEveryCall) {
  const auto plain = recorded("caching");
  const std::string plain_file = std::exchange(file, file + ".gz");
  const auto zipped = recorded("caching");
  for (std::size_t count = 1; count <= 5000; ++count) {
    for (const auto& memory : {plain, zipped}) memory->deallocate(memory->allocate(1000 + count % 7));
    if (count % 1250 == 1) {
      ASSERT_EQ(bench::read_trace(file, {}).allocations, count);
    }
  }
  EXPECT_EQ(std::ifstream(file).get(), 0x1f);
  EXPECT_LT(std::filesystem::file_size(file), std::filesystem::file_size(plain_file) / 5);
  const auto second = recorded("caching");
  EXPECT_TRUE(std::filesystem::exists(folder.path() + "/run." + std::to_string(getpid()) + ".csv.gz"));
}

TEST(OutputFile, HasNoNameUntilItIsWholeSoThatAnInterruptionLeavesNothing) {
  const ScratchFolder folder;
  const std::string path = folder.write("old", "out.csv");
  std::filesystem::permissions(path, std::filesystem::perms::owner_all);
  const auto count_files = [&] {
    return std::distance(std::filesystem::directory_iterator(folder.path()), {});
  };
  bench::OutputFile file(path);
  file.write(std::string(1_MiB, 'x'));
  EXPECT_EQ(count_files(), 1);
  EXPECT_EQ(std::filesystem::file_size(path), 3U);
  file.commit();
  EXPECT_EQ(count_files(), 1);
  EXPECT_EQ(std::filesystem::file_size(path), 1_MiB);
  EXPECT_EQ(std::filesystem::status(path).permissions(), std::filesystem::perms::owner_all);
}

TEST_F(Recording, AFileThatCannotBeMadeIsAnErrorAtOnce) {
  file = folder.path() + "/missing/run.csv";
  EXPECT_EQ(code_of([&] { return recorded("caching"); }), ErrorCode::file_failure);
  file = folder.path() + "/%d.csv";
  EXPECT_EQ(code_of([&] { return recorded("caching"); }), ErrorCode::invalid_spec);
}

TEST_F(Recording, AFileOfVersionOneReadsWholeEvenFromASpreadsheet) {
  const bench::Trace trace = bench::read_trace(
      folder.write(
          "\xef\xbb\xbf# berth-recording 1;;;;\r\n# backend host;;;;\r\n# alignment 64;;;;\r\n"
          "\"# policy arena:capacity=1MiB,mode=fit\";;;;\r\n# capacity 1048576;;;;\r\n# moves off;;;;\r\n"
          "op;id;bytes;stream;alignment\r\nalloc;0;100;0;4096\r\nflush;;;0;\r\nresize;0;200;0;\r\nbind;0;;0;"
          "\r\n"
          "pin;0;;7;\r\nunpin;0;;0;\r\nrebalance;;;0;\r\nunbind;0;;0;\r\noom;;9999999;0;\r\ntrim;;0;0;\r\n"
          "free;0;200;0;\r\n"),
      {});
  ASSERT_TRUE(trace.recording);
  EXPECT_EQ(trace.recording->policy, "arena:capacity=1MiB,mode=fit");
  EXPECT_EQ(trace.recording->alignment, 64U);
  EXPECT_EQ(trace.recording->capacity, 1_MiB);
  EXPECT_EQ(trace.events.size(), 11U);
  EXPECT_EQ(trace.events[0].alignment_log2, 12);
  EXPECT_EQ(trace.peak_live_bytes, 200U);
  EXPECT_EQ(trace.streams.size(), 2U);
  EXPECT_THAT(trace.warnings, ElementsAre(HasSubstr("out of memory once")));
}

TEST_F(Recording, AReplayGoesOnAfterAPinOrAnUnbindThatFindsNoRoom) {
  for (const std::string rows : {"pin,0,,0,\nunpin,0,,0,\n", "unbind,0,,0,\nbind,0,,0,\n"}) {
    const bench::Trace trace =
        bench::read_trace(folder.write("# berth-recording 1\n# moves on\nop,id,bytes,stream,alignment\n"
                                       "alloc,0,2097152,0,\nbind,0,,0,\nalloc,1,3145728,0,\n" +
                                       rows + "free,1,3145728,0,\nfree,0,2097152,0,\n"),
                          {});
    const bench::ReplayResult result =
        replay(trace, *make_allocator("host", "tiered:capacity=4MiB"), {.verify = true});
    EXPECT_EQ(result.failed_allocations, 1U) << rows;
    EXPECT_EQ(result.first_failed_event, 3U) << rows;
    EXPECT_EQ(result.verified_bytes, 5_MiB) << rows;
  }
}

TEST_F(Recording, ALaterVersionAndImpossibleRowsAreRefusedWithTheirLine) {
  const std::string start = "op,id,bytes,stream,alignment\nalloc,1,8,0,\n";
  EXPECT_THAT(complaint_about("# berth-recording 2\n" + start),
              HasSubstr("line 1: it is a recording of version 2"));
  EXPECT_THAT(complaint_about(start + "alloc,2,8,0,48\n"), HasSubstr("line 3: alignment is '48'"));
  EXPECT_THAT(complaint_about(start + "bind,2,,0,\n"), HasSubstr("line 3: block 2 is not live"));
  EXPECT_THAT(complaint_about(start + "pin,1,,0,\n"),
              HasSubstr("line 3: the block is pinned, but is not bound"));
  EXPECT_THAT(complaint_about(start + "unpin,1,,0,\n"),
              HasSubstr("line 3: the block is unpinned, but has no pin"));
  EXPECT_THAT(complaint_about(start + "bind,1,,0,\nresize,1,9,0,\n"),
              HasSubstr("line 4: the block is resized while"));
}

}  // namespace
}  // namespace berth::testing
