#include "tools/explain/comparison.hpp"

#include <algorithm>
#include <array>
#include <map>
#include <numeric>

#include "bench/baselines/baselines.hpp"
#include "bench/replay/on_all_cores.hpp"
#include "tools/explain/figures.hpp"

namespace berth::bench {
namespace {

/// A short replay is timed several times, and the best counts, to leave out page faults and interruptions.
constexpr std::size_t events_to_time = 200'000;
constexpr std::size_t most_timed_runs = 5;
/// An exact search replays a trace hundreds of times.
constexpr std::size_t most_events_for_exact_search = 200'000;
/// The capacities at which traffic is measured, in percent of the peak live bytes.
constexpr std::array<std::size_t, 13> step_percents{35,  50,  65,  80,  90,  101, 102,
                                                    105, 110, 120, 135, 150, 200};

/// Measures one policy.
class Trial {
 public:
  Trial(const Trace& trace, const Setup& setup, FitOptions options)
      : trace_(trace),
        setup_(setup),
        options_(std::move(options)),
        contender_{setup, setup, setup.info().moves_blocks && !options_.raw && !setup.spills_tensors()} {}

  Contender run(bool estimates) && try {
    estimates ? estimate() : measure();
    if (contender_.run && !contender_.completed())
      contender_.shortfall = replayed_shortfall(trace_, contender_.ran_as, options_.raw);
    return std::move(contender_);
  } catch (const Error& error) {
    // One broken plugin is no reason to keep the others' figures back.
    if (error.code() != ErrorCode::policy_failure) throw;
    return {.given = setup_, .ran_as = setup_, .fault = error.what()};
  }

 private:
  /// With room to grow nothing ever moves, which would hide what the least capacity costs.
  [[nodiscard]] bool runs_at_its_least() const noexcept {
    return !setup_.has_capacity() &&
           (setup_.info().needs_capacity || contender_.needs_handles || setup_.spills_tensors());
  }

  void measure() {
    contender_.least_capacity_bytes = least_capacity(trace_, setup_, options_);
    const std::optional<std::size_t> least = contender_.least_capacity_bytes;
    if (least) add_steps(*least);
    if (runs_at_its_least() && !least) return;
    if (least && runs_at_its_least()) {
      contender_.ran_as = setup_.with_capacity(*least);
      contender_.with_margin = step_at(with_margin(*least));
    }
    const std::size_t runs =
        std::clamp<std::size_t>(events_to_time / trace_.events.size(), 1, most_timed_runs);
    for (std::size_t i = 0; i < runs; ++i) time_a_run();
  }

  /// Each replay counts for all that it can: the search's own are the steps, and its last is the timed run.
  void estimate() {
    std::optional<std::size_t> enough;
    if (!runs_at_its_least()) time_a_run();
    if (contender_.run && contender_.completed()) enough = contender_.run->stats.peak_reserved_bytes;
    std::map<std::size_t, ReplayResult> passes;
    options_.on_pass = [&](std::size_t capacity, const ReplayResult& result) { passes[capacity] = result; };
    contender_.least_capacity_bytes = estimated_least_capacity(trace_, setup_, enough, options_);
    if (runs_at_its_least() && !passes.empty()) {
      contender_.run = passes.begin()->second;
      const std::size_t least = passes.begin()->first;
      contender_.ran_as = setup_.with_capacity(least);
      // One that moves blocks passes in any larger capacity, and with less traffic.
      contender_.with_margin =
          setup_.info().moves_blocks && !options_.raw
              ? CapacityStep{with_margin(least), Traffic::of(passes.begin()->second.stats)}
              : step_at(with_margin(least));
    }
    if (contender_.run && enough) passes.try_emplace(*enough, *contender_.run);
    for (const auto& [capacity, result] : passes)
      contender_.steps.push_back({capacity, Traffic::of(result.stats)});
  }

  void time_a_run() {
    ReplayResult run =
        replay(trace_, contender_.ran_as, {.raw = options_.raw, .progress = options_.progress});
    if (!contender_.run || run.ns_per_event < contender_.run->ns_per_event) contender_.run = std::move(run);
  }

  [[nodiscard]] std::optional<CapacityStep> step_at(std::size_t capacity) const {
    const ReplayResult run =
        replay(trace_, setup_.with_capacity(capacity), {.raw = options_.raw, .stop_at_failure = true});
    return run.succeeded() ? std::optional(CapacityStep{capacity, Traffic::of(run.stats)}) : std::nullopt;
  }

  void add_steps(std::size_t least) {
    std::vector<std::size_t> capacities{least};
    for (const std::size_t percent : step_percents) {
      const std::size_t capacity = (trace_.needed_bytes * percent + 99) / 100;
      if (capacity > capacities.back() && capacity <= setup_.backend().total_bytes)
        capacities.push_back(capacity);
    }
    for (const std::size_t capacity : capacities) {
      if (const std::optional<CapacityStep> step = step_at(capacity)) contender_.steps.push_back(*step);
    }
  }

  /// No run is just like the last one. A policy that spills can do with very little, but is slow there.
  [[nodiscard]] std::size_t with_margin(std::size_t least) const {
    const std::size_t margin = least / (fills_its_holes(setup_.info()) ? 10 : 4);
    return std::min(round_up_for_people(std::max(least + margin, trace_.needed_bytes / 2)),
                    setup_.backend().total_bytes);
  }

  const Trace& trace_;
  const Setup& setup_;
  FitOptions options_;
  Contender contender_;
};

std::optional<std::size_t> held_by_the_run(const Trace& trace, const Registry& registry) {
  if (trace.recorded_peak_reserved_bytes) return trace.recorded_peak_reserved_bytes;
  const std::optional<Setup> own = recorded_setup(trace, registry);
  if (!own || (own->info().needs_capacity && !own->has_capacity())) return std::nullopt;
  const ReplayResult result = replay(trace, *own, {});
  return result.succeeded() ? std::optional(result.stats.peak_reserved_bytes) : std::nullopt;
}

}  // namespace

std::string Contender::label(bool shares_a_capacity) const {
  Spec spec = given.policy();
  if (shares_a_capacity)
    std::erase_if(spec.options, [](const auto& option) { return option.first == "capacity"; });
  return to_string(spec);
}

Comparison compare(const Trace& trace, std::span<const Setup> setups, const CompareOptions& options) {
  const Registry& registry = setups.front().registry();
  Comparison comparison{{},
                        diagnose_recorded(trace, registry, options.capacity, options.raw),
                        findings_of(trace, registry),
                        held_by_the_run(trace, registry),
                        trace.events.size() > most_events_for_exact_search};
  std::vector<std::optional<Contender>> contenders(setups.size());
  const auto try_out = [&](std::size_t index, bool reports) {
    const std::string task = "policy " + std::to_string(index + 1) + " of " + std::to_string(setups.size()) +
                             ", " + setups[index].policy().name;
    const Setup setup = setups[index].suited_to(trace).with_fatal_request();
    contenders[index] =
        Trial(trace, setup,
              {options.raw, reports && options.progress ? options.progress(task) : ProgressCallback()})
            .run(comparison.is_estimated);
  };
  // An exact search uses every core by itself.
  for (std::size_t index = 0; index < setups.size() && !comparison.is_estimated; ++index)
    try_out(index, true);
  if (comparison.is_estimated) for_each_side_by_side(setups, try_out);
  for (std::optional<Contender>& contender : contenders) {
    if (contender) comparison.contenders.push_back(std::move(*contender));
  }
  return comparison;
}

void for_each_side_by_side(std::span<const Setup> setups,
                           const std::function<void(std::size_t, bool)>& work) {
  // The slowest go first, so that none is left to run alone at the end.
  std::vector<std::size_t> order(setups.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(), [&](std::size_t index) {
    const PolicyInfo& policy = setups[index].info();
    return std::tuple(policy.spills_blocks(), policy.moves_blocks, is_baseline(policy));
  });
  on_all_cores(setups, order.size(), [&](std::size_t turn, bool is_callers_thread) {
    work(order[turn], is_callers_thread);
    return true;
  });
}

}  // namespace berth::bench
