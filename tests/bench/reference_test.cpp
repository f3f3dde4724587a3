#include <cstdlib>
#include <filesystem>

#include "api/csv/table.hpp"
#include "bench/baselines/baselines.hpp"
#include "bench/plan/planning.hpp"
#include "bench/replay/fit.hpp"
#include "bench/replay/replay.hpp"
#include "bench/trace/input_file.hpp"
#include "tests/bench/reading.hpp"
#include "tests/support/test_device.hpp"

// Real traces, with figures from independent models. They are not part of the repository: BERTH_TRACES names
// their folder, which by default is ../shared/traces.

namespace berth::testing {
namespace {

class ReferenceTraces : public ::testing::Test {
 protected:
  struct Reference {
    std::string file;
    bench::Trace trace;
    std::size_t allocations;
    std::size_t peak_live_bytes;
    std::string recorded_peak_reserved_bytes;
    std::size_t torch_reserved_bytes;
    double torch_fit;
  };

  struct Profile {
    std::string file;
    std::size_t peak_live_bytes;
    std::size_t recorded_peak_reserved_bytes;
  };

  void SetUp() override {
    const char* const chosen =
        std::getenv("BERTH_TRACES");  // NOLINT(concurrency-mt-unsafe): nothing sets it.
    folder = chosen != nullptr ? chosen : BERTH_SOURCE_DIR "/../shared/traces";
    if (!std::filesystem::exists(folder + "/reference.csv")) {
      if (chosen != nullptr) FAIL() << "BERTH_TRACES names '" << folder << "', which has no reference.csv";
      GTEST_SKIP() << "the reference traces are not in " << folder << "; BERTH_TRACES can name their folder";
    }
    add_builtins(registry);
    bench::add_baselines(registry);

    bench::InputFile input(folder + "/reference.csv", {});
    detail::CsvTable table(input, {{{"file", "allocations", "peak_live_bytes", "recorded_peak_reserved_bytes",
                                     "torch_reserved_bytes", "torch_fit"}}});
    table.for_each_row([&] {
      const auto cell = [&](std::size_t column) { return std::string(table[column]); };
      if (cell(1).empty()) {
        profiles.push_back({cell(0), table.number(2), table.number(3)});
        return;
      }
      references.push_back({cell(0), bench::read_trace(folder + "/" + cell(0)), table.number(1),
                            table.number(2), cell(3), table.number(4), std::stod(cell(5))});
    });
    ASSERT_GE(references.size(), 14U);
  }

  [[nodiscard]] double fit(const bench::Trace& trace, const std::string& policy) const {
    const std::size_t least =
        least_capacity(trace, bench::Setup(registry, "sim", policy), {}).value_or(unlimited);
    return static_cast<double>(least) / static_cast<double>(trace.peak_live_bytes);
  }

  template <class Figure>
  [[nodiscard]] double mean(Figure figure) const {
    double sum = 0;
    for (const Reference& reference : references) sum += figure(reference);
    return sum / static_cast<double>(references.size());
  }

  [[nodiscard]] static bench::ReplayResult compact_tightly(const bench::Trace& trace, const char* backend,
                                                           bool verify) {
    const std::size_t capacity = trace.peak_live_bytes + trace.peak_live_bytes / 100;
    return replay(trace, *make_allocator(backend, "compacting:capacity=" + std::to_string(capacity)),
                  {.verify = verify});
  }

  std::string folder;
  Registry registry;
  std::vector<Reference> references;
  std::vector<Profile> profiles;
};

TEST_F(ReferenceTraces, ReadAsTheReferenceSays) {
  for (const Reference& reference : references) {
    SCOPED_TRACE(reference.file);
    const std::optional<std::size_t> recorded = reference.trace.recorded_peak_reserved_bytes;
    EXPECT_EQ(reference.trace.allocations, reference.allocations);
    EXPECT_EQ(reference.trace.peak_live_bytes, reference.peak_live_bytes);
    EXPECT_EQ(recorded ? std::to_string(*recorded) : "", reference.recorded_peak_reserved_bytes);
    EXPECT_THAT(reference.trace.warnings, IsEmpty());
  }
}

TEST_F(ReferenceTraces, ProfilesReadAsTheReferenceSays) {
  EXPECT_GE(profiles.size(), 5U);
  for (const Profile& profile : profiles) {
    const bench::Trace trace = bench::read_trace(folder + "/" + profile.file);
    EXPECT_EQ(trace.peak_live_bytes, profile.peak_live_bytes) << profile.file;
    EXPECT_EQ(trace.recorded_peak_reserved_bytes, profile.recorded_peak_reserved_bytes) << profile.file;
  }
}

TEST_F(ReferenceTraces, TheTorchBaselineMatchesToTheByte) {
  for (const Reference& reference : references) {
    SCOPED_TRACE(reference.file);
    const auto memory = registry.make_allocator(make_backend("sim"), "torch");
    EXPECT_EQ(replay(reference.trace, *memory, {}).stats.peak_reserved_bytes, reference.torch_reserved_bytes);
    EXPECT_NEAR(fit(reference.trace, "torch"), reference.torch_fit, 0.001);
  }
}

TEST_F(ReferenceTraces, CompactingNeedsOnePercentOverThePeakAndMovesLittle) {
  const double moved_share = mean([](const Reference& reference) {
    const bench::ReplayResult result = compact_tightly(reference.trace, "sim", false);
    EXPECT_EQ(result.first_failure, "") << reference.file;
    return static_cast<double>(result.stats.moved_bytes) /
           static_cast<double>(reference.trace.allocated_bytes);
  });
  EXPECT_LE(moved_share, 0.04);
}

TEST_F(ReferenceTraces, CompactingKeepsEveryByteOfTheRecordedOnes) {
  for (const Reference& reference : references) {
    if (!reference.file.starts_with("recorded/")) continue;
    const bench::ReplayResult result = compact_tightly(reference.trace, "host", true);
    EXPECT_EQ(result.verified_bytes, reference.trace.allocated_bytes) << reference.file;
  }
}

TEST_F(ReferenceTraces, CompactingLosesNoByteOnOpenCl) {
  BERTH_SKIP_WITHOUT("opencl");
  for (const Reference& reference : references) {
    if (!reference.file.starts_with("recorded/")) continue;
    const bench::ReplayResult result = compact_tightly(reference.trace, "opencl", true);
    EXPECT_EQ(result.verified_bytes, reference.trace.allocated_bytes) << reference.file;
  }
}

TEST_F(ReferenceTraces, TieredKeepsEveryByteOfTheRecordedOnesFarBelowThePeak) {
  const std::array<const char*, 4> tiers{"pinned", "lz4", "zstd", "file"};
  std::size_t turn = 0;
  for (const Reference& reference : references) {
    if (!reference.file.starts_with("recorded/")) continue;
    const std::size_t capacity = reference.peak_live_bytes * 65 / 100;
    const auto memory = make_allocator(
        "host", "tiered:capacity=" + std::to_string(capacity) + ",tiers=" + tiers.at(turn++ % tiers.size()));
    const bench::ReplayResult result = replay(reference.trace, *memory, {.verify = true});
    EXPECT_EQ(result.verified_bytes, reference.trace.allocated_bytes) << reference.file;
    EXPECT_LE(result.stats.peak_reserved_bytes, capacity);
  }
}

TEST_F(ReferenceTraces, FixedAddressPoliciesFitTightly) {
  EXPECT_LE(mean([&](const Reference& reference) { return fit(reference.trace, "arena"); }), 1.11);
  EXPECT_LE(mean([&](const Reference& reference) { return fit(reference.trace, "caching"); }),
            mean([](const Reference& reference) { return reference.torch_fit; }));
}

TEST_F(ReferenceTraces, PagedNeedsLittleMoreThanThePeak) {
  const double mean_fit = mean([&](const Reference& reference) {
    const double own = fit(reference.trace, "paged");
    EXPECT_TRUE(reference.peak_live_bytes <= 1_GiB || own <= 1.01) << reference.file << " needs " << own;
    return own;
  });
  EXPECT_LE(mean_fit, 1.03);
  EXPECT_NEAR(mean([&](const Reference& reference) { return fit(reference.trace, "torch-expandable"); }),
              1.097, 0.005);
}

TEST_F(ReferenceTraces, PagedKeepsEveryByteOfTheRecordedOnesAtItsLeastCapacity) {
  const bench::Setup setup(registry, "host", "paged");
  for (const Reference& reference : references) {
    if (!reference.file.starts_with("recorded/")) continue;
    const std::size_t least = least_capacity(reference.trace, setup, {.raw = true}).value_or(0);
    const bench::ReplayResult result =
        replay(reference.trace, setup.with_capacity(least), {.raw = true, .verify = true});
    EXPECT_EQ(result.verified_bytes, reference.trace.allocated_bytes) << reference.file;
  }
}

TEST_F(ReferenceTraces, TheSolverFitsEachOfMiniMallocsInstances) {
  for (const std::string letter : {"A", "C", "E", "G", "I", "K"}) {
    const bench::PlanInput input =
        bench::read_plan_input(folder + "/static/minimalloc_" + letter + ".1048576.csv", {}, {});
    EXPECT_LE(make_plan(input.instance.buffers, {1_MiB, std::chrono::hours(1)}).capacity_bytes, 1_MiB)
        << letter;
  }
}

TEST_F(ReferenceTraces, PlannedLearnsFixedShapesAndCostsLittleOnOthers) {
  for (const Reference& reference : references) {
    if (!reference.file.starts_with("recorded/")) continue;
    const auto memory = make_allocator("sim", "planned:marks=off");
    std::size_t steps = 0;
    Stats warm;
    const auto note_fourth_step = [&](std::size_t event) {
      const bool is_mark = event != unlimited && reference.trace.events[event].op == bench::Event::Op::mark;
      if (is_mark && ++steps == 4) warm = memory->stats();
    };
    const Stats end = replay(reference.trace, *memory, {.raw = true, .before_event = note_fourth_step}).stats;
    if (reference.file.starts_with("recorded/resnet")) {
      EXPECT_LE(99 * (end.unplanned_allocations - warm.unplanned_allocations),
                end.planned_allocations - warm.planned_allocations)
          << reference.file;
    } else {
      const Stats pooled = replay(reference.trace, *make_allocator("sim", "caching"), {.raw = true}).stats;
      EXPECT_LE(end.peak_reserved_bytes, pooled.peak_reserved_bytes * 11 / 10) << reference.file;
    }
  }
}

TEST_F(ReferenceTraces, OddFilesGetTheirCause) {
  const auto warnings_of = [&](const char* file) {
    return bench::read_trace(folder + "/odd/" + file).warnings;
  };
  EXPECT_THAT(warnings_of("empty_trace.pickle"),
              ElementsAre(HasSubstr("no allocation was recorded"), HasSubstr("private pools")));
  EXPECT_THAT(warnings_of("kineto_resnet50_2021_no_addr.json.gz"),
              ElementsAre(HasSubstr("no 'Addr'"), HasSubstr("no 'Total Allocated'")));
  EXPECT_THAT(warnings_of("old_history_blocks_one_event.pickle"),
              ElementsAre(HasSubstr("no allocation was recorded")));
  EXPECT_THAT(warnings_of("trimmed_trace.pickle"), ElementsAre(HasSubstr("trimmed")));
}

}  // namespace
}  // namespace berth::testing
