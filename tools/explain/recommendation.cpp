#include "tools/explain/recommendation.hpp"

#include <algorithm>

#include "core/internal/text.hpp"
#include "tools/explain/figures.hpp"

namespace berth::bench {
namespace {

/// From this share of the allocated bytes on, the advice names a capacity that costs less.
constexpr double heavy_traffic = 0.1;

std::string cost_of(const Summary& summary, const Standing& standing, std::size_t capacity) {
  const Traffic& traffic = standing.advised_traffic;
  const std::string waits = traffic.host_waits != 0 ? " The host waits for the device " +
                                                          format_count(traffic.host_waits, "time") + "."
                                                    : "";
  if (traffic.bytes() == 0) return "It moves and remaps nothing." + waits;
  std::vector<std::string> work;
  if (traffic.moved_bytes != 0) work.push_back("moves " + format_size(traffic.moved_bytes));
  if (traffic.spilled_bytes != 0)
    work.push_back("sends at least " + format_size(traffic.spilled_bytes + traffic.restored_bytes) +
                   (standing.setup.info().spills_blocks() ? " to its tiers and back" : " to sleep and back"));
  if (traffic.remapped_bytes != 0)
    work.push_back("remaps " + format_size(traffic.remapped_bytes) + " in " +
                   format_count(traffic.driver_calls, "driver call"));
  const bool is_a_bound = summary.is_estimated && standing.capacity_with_margin;
  std::string text = (is_a_bound ? "At its least memory it " : "It ") + detail::join(work, " and ") + ": " +
                     format_share(traffic.bytes(), summary.allocated_bytes) + " of the bytes allocated." +
                     waits;
  const auto relief = std::ranges::find_if(standing.steps, [&](const CapacityStep& step) {
    return step.capacity > capacity && step.traffic.bytes() <= traffic.bytes() / 4;
  });
  if (ratio_of(traffic.bytes(), summary.allocated_bytes) < heavy_traffic || relief == standing.steps.end())
    return text;
  return text + " In " + format_size(relief->capacity) + " that falls to " +
         format_share(relief->traffic.bytes(), summary.allocated_bytes) + ".";
}

std::vector<std::string> lines_for(const Summary& summary, const Standing& standing,
                                   const std::string& spec) {
  const Job& job = summary.job;
  std::vector<std::string> lines;
  // Without the flag it serves whichever devices the script uses.
  const std::string flag = job.device_kind == "host"   ? "--device cpu "
                           : job.device_kind == "cuda" ? "--device cuda "
                                                       : "";
  const bool may_be_a_script = job.kind <= Job::Kind::recorded && (job.device_kind.empty() || !flag.empty());
  if (may_be_a_script && !standing.needs_handles)
    lines.push_back("python -m berth run " + flag + "--policy " + spec + " SCRIPT");
  if (!standing.setup.spills_tensors()) {
    lines.push_back("auto memory = berth::make_allocator(\"" +
                    (job.device_kind.empty() ? "host" : job.device_kind) + "\", \"" + spec + "\");");
  }
  return lines;
}

}  // namespace

bool has_a_backend(const Summary& summary) {
  const std::string& kind = summary.job.device_kind;
  const std::vector<std::string> known =
      detail::names_of(summary.standings.front().setup.registry().backends());
  // A recording may be from a plugin's backend.
  return kind.empty() || summary.job.kind == Job::Kind::recorded ||
         std::ranges::count(known, kind.substr(0, kind.find(':'))) != 0;
}

Recommendation recommend(const Summary& summary, const Standing& standing, bool with_capacity) {
  Spec spec = standing.setup.policy();
  std::optional<std::size_t> capacity = standing.capacity_with_margin;
  if (const std::string* const given = spec.find("capacity")) capacity = parse_size(*given);
  std::erase_if(spec.options, [](const auto& option) { return option.first == "capacity"; });
  if (capacity && with_capacity) spec.set("capacity", size_in_a_spec(*capacity));
  const std::string text = to_string(spec);
  return {standing.label, text, cost_of(summary, standing, capacity.value_or(unlimited)),
          lines_for(summary, standing, text)};
}

}  // namespace berth::bench
