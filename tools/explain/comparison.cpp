#include "tools/explain/comparison.hpp"

#include <algorithm>
#include <array>

namespace berth::bench {
namespace {

/// A short replay is timed several times, and the best counts, to leave out page faults and interruptions.
constexpr std::size_t events_to_time = 200'000;
constexpr std::size_t most_timed_runs = 5;
/// The capacities at which traffic is measured, in percent of the peak live bytes.
constexpr std::array<std::size_t, 13> step_percents{35,  50,  65,  80,  90,  101, 102,
                                                    105, 110, 120, 135, 150, 200};

std::vector<CapacityStep> measure_steps(const Trace& trace, const Setup& setup, std::size_t least, bool raw) {
  std::vector<std::size_t> capacities{least};
  for (const std::size_t percent : step_percents) {
    const std::size_t capacity = (trace.needed_bytes * percent + 99) / 100;
    if (capacity > capacities.back() && capacity <= setup.backend().total_bytes)
      capacities.push_back(capacity);
  }
  std::vector<CapacityStep> steps;
  for (const std::size_t capacity : capacities) {
    const ReplayResult run =
        replay(trace, setup.with_capacity(capacity), {.raw = raw, .stop_at_failure = true});
    if (run.succeeded()) steps.push_back({capacity, Traffic::of(run.stats)});
  }
  return steps;
}

Contender measure(const Trace& trace, const Setup& setup, const FitOptions& options) try {
  Contender contender{setup, setup, setup.info().moves_blocks && !options.raw && !setup.spills_tensors(),
                      least_capacity(trace, setup, options)};
  if (const std::optional<std::size_t> least = contender.least_capacity_bytes)
    contender.steps = measure_steps(trace, setup, *least, options.raw);
  // With room to grow nothing ever moves, which would hide what the least capacity costs.
  if (!setup.has_capacity() &&
      (setup.info().needs_capacity || contender.needs_handles || setup.spills_tensors())) {
    if (!contender.least_capacity_bytes) return contender;
    contender.ran_as = setup.with_capacity(*contender.least_capacity_bytes);
  }
  const std::size_t runs = std::clamp<std::size_t>(events_to_time / trace.events.size(), 1, most_timed_runs);
  for (std::size_t i = 0; i < runs; ++i) {
    ReplayResult run = replay(trace, contender.ran_as, {.raw = options.raw, .progress = options.progress});
    if (!contender.run || run.ns_per_event < contender.run->ns_per_event) contender.run = std::move(run);
  }
  if (!contender.completed()) contender.shortfall = replayed_shortfall(trace, contender.ran_as, options.raw);
  return contender;
} catch (const Error& error) {
  // One broken plugin is no reason to keep the others' figures back.
  if (error.code() != ErrorCode::policy_failure) throw;
  return {.given = setup, .ran_as = setup, .fault = error.what()};
}

}  // namespace

std::string Contender::label(bool shares_a_capacity) const {
  Spec spec = given.policy();
  if (shares_a_capacity)
    std::erase_if(spec.options, [](const auto& option) { return option.first == "capacity"; });
  return to_string(spec);
}

Comparison compare(const Trace& trace, std::span<const Setup> setups, const CompareOptions& options) {
  Comparison comparison{{}, diagnose_recorded(trace, setups.front().registry(), options.capacity)};
  for (const Setup& setup : setups) {
    const std::string task = "policy " + std::to_string(comparison.contenders.size() + 1) + " of " +
                             std::to_string(setups.size()) + ", " + setup.policy().name;
    comparison.contenders.push_back(
        measure(trace, setup.suited_to(trace).with_fatal_request(),
                {options.raw, options.progress ? options.progress(task) : ProgressCallback()}));
  }
  return comparison;
}

}  // namespace berth::bench
