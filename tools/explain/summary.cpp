#include "tools/explain/summary.hpp"

#include <algorithm>

#include "tools/explain/figures.hpp"

namespace berth::bench {
namespace {

Job::Kind kind_of(const Trace& trace) {
  if (trace.recording) return Job::Kind::recorded;
  if (trace.format == rmm_format) return Job::Kind::under_rmm;
  return trace.format == static_format ? Job::Kind::static_instance : Job::Kind::any;
}

void add_to_job(Job& job, const Trace& trace, const Comparison& comparison, bool is_first) {
  job.has_gap |= !trace.gap().empty();
  if (const std::vector<Leak>& leaks = comparison.findings.leaks; !job.leak && !leaks.empty()) {
    const Frame* const line = trace.stacks.line_of(leaks.front().stack);
    job.leak = line != nullptr ? line->name() : "";
  }
  for (const OtherDevice& other : trace.other_devices) {
    if (other.needed_bytes > job.hungriest_other.needed_bytes) job.hungriest_other = other;
  }
  job.held_bytes = comparison.held_bytes && (is_first || job.held_bytes)
                       ? std::max(job.held_bytes, comparison.held_bytes)
                       : std::nullopt;
  if (trace.earlier_blocks != 0)
    job.held_at_start_bytes = std::max(job.held_at_start_bytes, trace.recorded.reserved_at(0));
  job.survived_a_failure |= trace.failures.size() > (trace.fatal_event ? 1U : 0U);
  job.has_lump |= trace.begins_with_lump;
  job.has_expandable_segments |= std::ranges::any_of(trace.recorded.segments, &SegmentChange::is_pages);
  if (trace.fatal_event) job.failed_in_bytes = std::max(job.failed_in_bytes, trace.failures.back().capacity);
}

void add_as_advised(Standing& standing, const Contender& contender) {
  const bool needs_a_margin = contender.ran_as.policy() != contender.given.policy();
  if (const std::optional<CapacityStep>& step = contender.with_margin) {
    standing.capacity_with_margin = std::max(standing.capacity_with_margin.value_or(0), step->capacity);
    standing.held_bytes = std::max(standing.held_bytes, step->capacity);
    standing.advised_traffic += step->traffic;
  } else if (!needs_a_margin && contender.run && contender.completed()) {
    standing.held_bytes = std::max(standing.held_bytes, contender.run->stats.peak_reserved_bytes);
    standing.advised_traffic += Traffic::of(contender.run->stats);
  } else {
    standing.is_proven = false;
  }
}

void add_contender(Standing& standing, const Contender& contender, std::size_t peak_live_bytes) {
  standing.completed += contender.completed() ? 1U : 0U;
  const std::optional<std::size_t> least = contender.least_capacity_bytes;
  standing.least_capacity_bytes =
      least && standing.least_capacity_bytes ? std::max(least, standing.least_capacity_bytes) : std::nullopt;
  const double ratio = ratio_of(least.value_or(0), peak_live_bytes);
  standing.sum_of_ratios += ratio;
  standing.worst_ratio = std::max(standing.worst_ratio, ratio);
  if (contender.given.has_capacity()) {
    if (contender.run) standing.traffic += Traffic::of(contender.run->stats);
  } else if (!contender.steps.empty()) {
    standing.traffic += contender.steps.front().traffic;
  }
}

}  // namespace

void Summary::add(const std::string& path, const Trace& trace, const Comparison& comparison) {
  for (std::size_t index = 0; index < comparison.contenders.size(); ++index) {
    const Contender& contender = comparison.contenders[index];
    if (traces == 0)
      standings.push_back({contender.given, contender.label(capacity.has_value()), contender.needs_handles});
    standings[index].steps = traces == 0 ? contender.steps : std::vector<CapacityStep>();
    add_contender(standings[index], contender, trace.peak_live_bytes);
    add_as_advised(standings[index], contender);
  }
  allocated_bytes += trace.allocated_bytes;
  is_estimated |= comparison.is_estimated;
  add_to_job(job, trace, comparison, traces == 0);
  if (traces++ != 0 && trace.needed_bytes <= peak_live_bytes) return;
  peak_live_bytes = trace.needed_bytes;
  largest_trace = path;
  const Setup& setup = standings.front().setup;
  job.kind = kind_of(trace);
  job.device_kind = setup.backend().holds_bytes ? setup.backend_spec() : trace.device_kind;
  job.device = trace.device;
  job.recorded_policy = trace.recording ? trace.recording->policy : "";
  job.has_handles =
      trace.tells_bindings && std::ranges::count(trace.events, Event::Op::bind, &Event::op) != 0;
}

}  // namespace berth::bench
