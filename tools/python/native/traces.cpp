#include <nanobind/stl/tuple.h>

#include <chrono>

#include "bench/plan/planning.hpp"
#include "bench/trace/read_trace.hpp"
#include "tools/berth/report/report.hpp"
#include "tools/explain/json.hpp"
#include "tools/python/native/bindings.hpp"

// Each function returns the JSON of the command of its name, and runs without the GIL.

namespace berth::python {
namespace {

using bench::Setup;
using bench::Trace;
using MaybeSize = std::optional<std::size_t>;

/// Lets Ctrl-C end a long run.
bench::ProgressCallback check_for_signals() {
  using Clock = std::chrono::steady_clock;
  return [next = Clock::now()](double /*fraction*/) mutable {
    if (Clock::now() < next) return;
    const WithGil gil;
    if (PyErr_CheckSignals() != 0) throw nb::python_error();
    next = Clock::now() + std::chrono::milliseconds(100);
  };
}

Trace load(const std::string& path, MaybeSize device) {
  return bench::read_trace(path, {device, check_for_signals()});
}

std::string inspect(const std::string& path, MaybeSize device, const std::string& policy,
                    MaybeSize capacity) {
  const Trace trace = load(path, device);
  return bench::to_text(describe_inspection(path, trace, findings_of(trace, registry()),
                                            diagnose(trace, registry(), capacity, policy)));
}

std::string replay(const std::string& path, MaybeSize device, const std::string& backend,
                   const std::string& policy, MaybeSize capacity, bool raw, bool verify) {
  const Setup given = Setup(registry(), backend, policy).within(capacity);
  given.require_recording_apart_from(path);
  const Trace trace = load(path, device);
  const Setup setup = with_needed_capacity(trace, given.suited_to(trace), {raw, check_for_signals()});
  const bench::ReplayResult result =
      bench::replay(trace, setup, {.raw = raw, .verify = verify, .progress = check_for_signals()});
  return bench::to_text(
      describe_replay(path, trace, setup, raw, result,
                      result.first_failed_event ? diagnose_replayed(trace, setup, raw) : std::nullopt));
}

std::string fit(const std::string& path, MaybeSize device, const std::string& backend,
                const std::string& policy, bool raw) {
  const Setup given(registry(), backend, policy);
  given.require_repeatable();
  const Trace trace = load(path, device);
  const Setup setup = given.suited_to(trace);
  return bench::to_text(
      describe_fit(path, trace, setup, raw, least_capacity(trace, setup, {raw, check_for_signals()})));
}

std::string compare(const std::string& path, MaybeSize device, const std::string& backend,
                    const std::vector<std::string>& policies, MaybeSize capacity, bool raw,
                    const std::string& html) {
  const std::vector<Setup> setups = bench::setups_for(registry(), backend, policies, capacity);
  std::optional<cli::Report> report;
  if (!html.empty()) report.emplace(html, 1);
  Trace trace = load(path, device);
  const bench::CompareOptions options{raw, capacity,
                                      [](const std::string& /*task*/) { return check_for_signals(); }};
  const bench::Comparison comparison = bench::compare(trace, setups, options);
  if (report) {
    bench::Summary summary(capacity);
    summary.add(path, trace, comparison);
    report->add(path, trace, comparison, options);
    report->write(summary);
  }
  for (const bench::Contender& contender : comparison.contenders) {
    if (!contender.fault.empty()) trace.warnings.push_back(contender.fault);
  }
  return bench::to_text(describe_comparison(path, trace, comparison, capacity));
}

std::string diff(const std::string& old_path, const std::string& new_path, MaybeSize device,
                 const std::string& max_growth) {
  const auto limit = max_growth.empty() ? std::nullopt : std::optional<bench::GrowthLimit>(max_growth);
  const bench::ComparedRun old_run(old_path, load(old_path, device), registry());
  const bench::ComparedRun new_run(new_path, load(new_path, device), registry());
  return bench::to_text(describe_difference(old_run, new_run, {old_run, new_run, limit}));
}

Plan solve(std::span<const PlanBuffer> buffers, detail::FixedOffsets fixed, MaybeSize capacity,
           std::optional<double> time_limit) {
  const std::chrono::duration<double> limit(
      time_limit.value_or(bench::default_time_limit(capacity.has_value())));
  return detail::make_plan_around(
      buffers, fixed, {capacity, limit, [check = check_for_signals()](const PlanProgress& /*now*/) {
                         check(0);
                         return true;
                       }});
}

std::string describe_with_offsets(const Plan& plan, const std::vector<std::string>& warnings) {
  bench::Json json = bench::describe_plan(plan);
  json.update({{"warnings", warnings}, {"offsets", plan.offsets}});
  return bench::to_text(json);
}

std::string plan_buffers(
    const std::vector<std::tuple<std::uint64_t, std::uint64_t, std::size_t, std::size_t>>& rows,
    MaybeSize capacity, std::optional<double> time_limit) {
  std::vector<PlanBuffer> buffers;
  buffers.reserve(rows.size());
  for (const auto& [lower, upper, size, alignment] : rows) buffers.push_back({lower, upper, size, alignment});
  return describe_with_offsets(solve(buffers, {}, capacity, time_limit), {});
}

std::string plan_file(const std::string& path, MaybeSize device, MaybeSize alignment, MaybeSize capacity,
                      std::optional<double> time_limit, const std::string& output) {
  const bench::PlanInput input = bench::read_plan_input(path, {device, check_for_signals()}, alignment);
  std::optional<bench::OutputFile> file;
  if (!output.empty()) file.emplace(output);
  const Plan plan = solve(input.instance.buffers, input.instance.fixed_offsets, capacity, time_limit);
  if (file) {
    write_plan(input.instance, plan, *file);
    file->commit();
  }
  return describe_with_offsets(plan, input.warnings);
}

}  // namespace

void bind_traces(nb::module_& module) {
  const nb::call_guard<WithoutGil> unlocked;
  module.attr("cpu_device") = bench::cpu_device;
  module.def("inspect", &inspect, "path"_a, "device"_a.none(), "policy"_a, "capacity"_a.none(), unlocked);
  module.def("replay", &replay, "path"_a, "device"_a.none(), "backend"_a, "policy"_a, "capacity"_a.none(),
             "raw"_a, "verify"_a, unlocked);
  module.def("plan_buffers", &plan_buffers, "buffers"_a, "capacity"_a.none(), "time_limit"_a.none(),
             unlocked);
  module.def("plan_file", &plan_file, "path"_a, "device"_a.none(), "alignment"_a.none(), "capacity"_a.none(),
             "time_limit"_a.none(), "output"_a, unlocked);
  module.def("diff", &diff, "old"_a, "new"_a, "device"_a.none(), "max_growth"_a, unlocked);
  module.def("fit", &fit, "path"_a, "device"_a.none(), "backend"_a, "policy"_a, "raw"_a, unlocked);
  module.def("compare", &compare, "path"_a, "device"_a.none(), "backend"_a, "policies"_a, "capacity"_a.none(),
             "raw"_a, "html"_a, unlocked);
}

}  // namespace berth::python
