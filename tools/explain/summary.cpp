#include "tools/explain/summary.hpp"

#include <algorithm>

#include "tools/explain/figures.hpp"

namespace berth::bench {
namespace {

std::string likely_backend(const Trace& trace, const Setup& setup) {
  if (setup.backend().holds_bytes) return setup.backend_spec();
  if (trace.recording && trace.recording->backend != "sim") return trace.recording->backend;
  return trace.format.ends_with("CPU") ? "host" : "cuda";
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
  }
  allocated_bytes += trace.allocated_bytes;
  has_expandable_segments |= std::ranges::any_of(trace.recorded.segments, &SegmentChange::is_pages);
  if (trace.fatal_event) failed_in_bytes = std::max(failed_in_bytes, trace.failures.back().capacity);
  if (traces++ != 0 && trace.needed_bytes <= peak_live_bytes) return;
  peak_live_bytes = trace.needed_bytes;
  largest_trace = path;
  backend = likely_backend(trace, standings.front().setup);
}

}  // namespace berth::bench
