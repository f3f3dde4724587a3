#include <map>
#include <set>

#include <berth/check.hpp>

#include "api/check/steps.hpp"
#include "api/check/trial.hpp"
#include "tests/support/helpers.hpp"
#include "tests/support/surroundings.hpp"

namespace berth::testing {
namespace {

constexpr const char* workload = "a_random_workload_loses_nothing";

std::vector<std::string> not_passed_by(const check::Subject& subject) {
  std::vector<std::string> others;
  for (const std::string& rule : check::rules()) {
    const check::Verdict verdict = check::run(subject, rule);
    if (verdict.outcome != check::Outcome::passed) others.push_back(rule + ": " + to_string(verdict));
  }
  return others;
}

/// The lines of a failing sequence that follow its declarations.
std::vector<std::string> calls_of(std::vector<std::string> sequence) {
  std::erase_if(sequence, [](const std::string& line) {
    return line.starts_with("const auto ") || line.starts_with("std::array<") || line.starts_with("for (");
  });
  return sequence;
}

/// The names that a sequence uses before it declares them.
std::set<std::string> undeclared_in(const std::vector<std::string>& sequence) {
  std::set<std::string> known{"auto",    "berth",  "catch", "char", "const", "false", "for",  "if",
                              "nullptr", "return", "std",   "true", "try",   "void",  "while"};
  std::set<std::string> undeclared;
  const auto is_of_a_name = [](unsigned char letter) { return std::isalnum(letter) != 0 || letter == '_'; };
  for (std::string line : sequence) {
    line = line.substr(0, line.find("//"));
    if (line.find("R\"(") != std::string::npos) line.erase(line.find("R\"("));
    for (std::size_t at = 0; at < line.size(); ++at) {
      const std::string before = line.substr(0, at);
      while (at < line.size() && is_of_a_name(static_cast<unsigned char>(line[at]))) ++at;
      const std::string name = line.substr(before.size(), at - before.size());
      const auto follows = [&](auto... ends) { return (before.ends_with(ends) || ...); };
      if (name.empty() || std::isdigit(name[0]) != 0 || follows(".", "->", "::", "\"")) continue;
      if (follows("auto ", "auto& ", "Handle ", "5> ", "80> ")) known.insert(name);
      if (!known.contains(name)) undeclared.insert(name);
    }
  }
  return undeclared;
}

TEST(Check, APluginsPolicyThatMovesBlocksPasses) {
  EXPECT_THAT(not_passed_by({.policy = "slider", .registry = registry_with("slider")}), IsEmpty());
}

TEST(Check, APluginsPolicyMayUsePages) {
  const check::Subject subject{.policy = "paging", .registry = registry_with("paging")};
  for (const char* rule : {workload, "any_backend_call_may_fail"})
    EXPECT_EQ(to_string(check::run(subject, rule)), "") << rule;
}

TEST(Check, APolicyMayPlanOneMoveAtATime) {
  EXPECT_EQ(to_string(check::run({.policy = "slider:fault=dawdles", .registry = registry_with("slider")},
                                 workload)),
            "");
}

TEST(Check, APluginsBackendPasses) {
  EXPECT_THAT(
      not_passed_by({.policy = "compacting", .backend = "toy", .registry = registry_with("toy_device")}),
      ::testing::ElementsAre(HasSubstr("it needs the host's memory")));
}

struct Fault {
  std::string name;
  std::string message;
  std::size_t most_lines;
  std::string call;  ///< That the sequence cannot do without.

  friend std::ostream& operator<<(std::ostream& out, const Fault& fault) { return out << fault.name; }
};

class BrokenPolicy : public ::testing::TestWithParam<Fault> {};

TEST_P(BrokenPolicy, IsCaughtWithAShortSequence) {
  const Fault& fault = GetParam();
  const check::Subject subject{.policy = "slider:fault=" + fault.name, .registry = registry_with("slider")};
  const check::Verdict verdict = check::run(subject, workload);
  EXPECT_EQ(verdict.outcome, check::Outcome::failed);
  EXPECT_THAT(verdict.message, AllOf(HasSubstr(fault.message), HasSubstr("(seed ")));
  EXPECT_LE(calls_of(verdict.sequence).size(), fault.most_lines) << to_string(verdict);
  EXPECT_THAT(undeclared_in(verdict.sequence), IsEmpty()) << to_string(verdict);
  EXPECT_THAT(verdict.sequence, ::testing::Contains(HasSubstr(fault.call)));
}

INSTANTIATE_TEST_SUITE_P(All, BrokenPolicy,
                         ::testing::Values(Fault{"overlaps", "overlap", 6, "memory->"},
                                           Fault{"misaligns", "align", 2, ".alignment"},
                                           Fault{"overruns", "segment", 30, "memory->"},
                                           Fault{"leaks", "freed memory was lost", 8, "Then"},
                                           Fault{"grows_blindly", "overlap", 6, "reallocate"},
                                           Fault{"frees_the_destination", "did not come to an end", 6,
                                                 "rebalance"},
                                           Fault{"miscounts", "my books do not balance", 3, "memory->"},
                                           Fault{"throws", "too large for me", 1, "memory->"}),
                         [](const auto& fault) { return fault.param.name; });

TEST(Check, APolicyThatIgnoresAnAlignmentAbove2MiBIsCaught) {
  const check::Subject subject{.policy = "slider:fault=aligns_to_2_mib", .registry = registry_with("slider")};
  EXPECT_THAT(check::run(subject, "blocks_are_aligned").message, HasSubstr("is not aligned to"));
}

/// Gives each block a range of addresses of its own.
class Pager final : public Policy {
 public:
  enum class Flaw { none, keeps_freed_ranges, keeps_refused_ranges, unmaps_live_blocks };

  Pager(SegmentSource& source, Flaw flaw) : source_(source), flaw_(flaw) {}

  [[nodiscard]] static check::Subject subject(Flaw flaw) {
    auto registry = std::make_shared<Registry>();
    add_builtins(*registry);
    registry->add_policy(
        {.name = "pager",
         .make = [flaw](const Options&,
                        SegmentSource& source) { return std::make_unique<Pager>(source, flaw); },
         .needs = {Feature::remap}});
    return {.policy = "pager", .registry = registry};
  }

  std::optional<Placement> place(const Request& request) override {
    const std::size_t bytes = align_up(request.size, source_.least_page());
    const std::optional<Segment> range = source_.reserve(bytes, source_.least_page());
    if (!range) return std::nullopt;
    if (!source_.map({range->id, 0, bytes})) {
      if (flaw_ != Flaw::keeps_refused_ranges) source_.release(range->id);
      return std::nullopt;
    }
    mapped_[range->id] = {range->id, 0, bytes};
    return Placement{request.size, 0, range->id};
  }

  void release(const Placement& placement) override {
    source_.unmap(mapped_.extract(placement.segment).mapped());
    if (flaw_ != Flaw::keeps_freed_ranges) source_.release(placement.segment);
  }

  void trim(std::size_t /*bytes*/) override {
    if (flaw_ == Flaw::unmaps_live_blocks && !mapped_.empty()) source_.unmap(mapped_.begin()->second);
  }

 private:
  SegmentSource& source_;
  Flaw flaw_;
  std::map<SegmentId, Pages> mapped_;
};

TEST(Check, APolicyThatLeaksReservedAddressesIsCaught) {
  const auto failure_with = [](Pager::Flaw flaw) {
    return check::run(Pager::subject(flaw), "growing_and_trimming_again_leaves_no_more").message;
  };
  EXPECT_EQ(failure_with(Pager::Flaw::none), "");
  EXPECT_THAT(failure_with(Pager::Flaw::keeps_freed_ranges), HasSubstr("reserved addresses pile up"));
  EXPECT_THAT(failure_with(Pager::Flaw::keeps_refused_ranges), HasSubstr("reserved addresses pile up"));
}

TEST(Check, ARefusedUnmapIsReportedAsOne) {
  EXPECT_THAT(
      check::run(Pager::subject(Pager::Flaw::unmaps_live_blocks), "trim_releases_only_what_is_idle").message,
      AllOf(HasSubstr("policy 'pager' asked to unmap "), HasSubstr("which hold the live block at offset 0"),
            Not(HasSubstr("overlap"))));
}

TEST(Check, EachCallOfASequenceComesWithTheVariablesThatItNeeds) {
  using detail::Step;
  ASSERT_THAT(undeclared_in({"const auto memory = berth::make();", "h[1] = memory->make_handle(1, {s});"}),
              ElementsAre("h", "s"));
  for (int call = 0; call <= static_cast<int>(Step::Call::remove_pressure_callback); ++call) {
    const std::vector<Step> steps{
        {.call = static_cast<Step::Call>(call), .slot = 3, .stream = 2, .bytes = 1}};
    const check::Verdict verdict =
        detail::verdict_of([&] { detail::fail_with_steps({}, steps, {.policy = "arena"}, 1, 1_MiB); });
    EXPECT_EQ(calls_of(verdict.sequence).size(), 1U);
    EXPECT_THAT(undeclared_in(verdict.sequence), IsEmpty()) << to_string(verdict);
  }
}

TEST(Check, ARoundOfTheWorkloadHasEveryKindOfStep) {
  std::set<detail::Step::Call> calls;
  for (const detail::Step& step : detail::generate_steps(1, 1500, 1_MiB)) calls.insert(step.call);
  for (const detail::Step& step : detail::generate_steps(1, 375, 1_MiB, 16, detail::Mix::with_pools))
    calls.insert(step.call);
  EXPECT_EQ(calls.size(), static_cast<std::size_t>(detail::Step::Call::remove_pressure_callback) + 1);
}

TEST(Check, AFailureComesAgainFromItsSeed) {
  check::Subject subject{.policy = "slider:fault=overlaps", .registry = registry_with("slider"), .seed = 40};
  const std::string first = to_string(check::run(subject, workload));
  EXPECT_THAT(first, HasSubstr("(seed 40, capacity "));
  EXPECT_EQ(to_string(check::run(subject, workload)), first);
}

TEST(Check, ABackendThatDropsACopysLastByteIsCaught) {
  struct ShortCopies final : Backend {
    void* allocate(std::size_t bytes, std::size_t alignment) override {
      return host->allocate(bytes, alignment);
    }
    void deallocate(void* segment, std::size_t bytes, Stream stream) override {
      host->deallocate(segment, bytes, stream);
    }
    void copy(Location to, Location from, std::size_t bytes, Stream stream) override {
      host->copy(to, from, bytes - 1, stream);
    }
    std::shared_ptr<Backend> host = make_backend("host");
  };
  const check::Verdict verdict = check::run(
      {.policy = "compacting", .make_backend = [] { return std::make_shared<ShortCopies>(); }}, workload);
  EXPECT_THAT(verdict.message, HasSubstr("contents"));
}

TEST(Check, AWrongSubjectIsAnErrorAndNoVerdict) {
  const auto code_for = [](const check::Subject& subject, const char* rule = workload) {
    return code_of([&] { return check::run(subject, rule); });
  };
  EXPECT_EQ(code_for({.policy = "cashing"}), ErrorCode::unknown_policy);
  EXPECT_EQ(code_for({.policy = "caching:stop=1"}), ErrorCode::invalid_spec);
  EXPECT_EQ(code_for({.policy = "caching:record=x.csv"}), ErrorCode::invalid_spec);
  EXPECT_EQ(code_for({.policy = "arena", .bounded = false}), ErrorCode::invalid_spec);
  EXPECT_EQ(code_for({.policy = "caching", .backend = "sim:memory=1MiB"}), ErrorCode::invalid_argument);
  EXPECT_EQ(code_for({.policy = "caching"}, "no_rule"), ErrorCode::invalid_argument);
}

TEST(Check, ShrinkingKeepsOnlyWhatTheFailureNeeds) {
  using detail::Step;
  const auto has_both = [](std::vector<Step>& steps) {
    const auto has = [&](auto test) { return std::any_of(steps.begin(), steps.end(), test); };
    return has([](const Step& step) { return step.call == Step::Call::allocate && step.bytes > 1000; }) &&
           has([](const Step& step) { return step.call == Step::Call::reset_peaks; });
  };
  using ::testing::Field;
  EXPECT_THAT(detail::shrink(detail::generate_steps(1, 1500, 1_MiB), has_both),
              ::testing::UnorderedElementsAre(AllOf(Field(&Step::call, Step::Call::allocate),
                                                    Field(&Step::bytes, 1024U), Field(&Step::stream, 0U)),
                                              Field(&Step::call, Step::Call::reset_peaks)));
}

}  // namespace
}  // namespace berth::testing
