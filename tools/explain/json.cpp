#include "tools/explain/json.hpp"

#include <algorithm>

#include "api/csv/fields.hpp"
#include "bench/plan/planning.hpp"
#include "core/internal/text.hpp"
#include "tools/explain/advice.hpp"
#include "tools/explain/categories.hpp"

namespace berth::bench {
namespace {

Json describe(const std::string& path, const Trace& trace) {
  Json::Array other_devices;
  for (const OtherDevice& other : trace.other_devices)
    other_devices.push_back({{"device", other.device}, {"needed_bytes", other.needed_bytes}});
  return {{"trace", path},
          {"format", trace.format},
          {"device", trace.device},
          {"other_devices", other_devices},
          {"events", trace.events.size()},
          {"allocations", trace.allocations},
          {"allocated_bytes", trace.allocated_bytes},
          {"peak_live_bytes", trace.peak_live_bytes},
          {"peak_live_blocks", trace.slots},
          {"streams", trace.streams.size()},
          {"steps", trace.steps},
          {"recorded_peak_reserved_bytes", trace.recorded_peak_reserved_bytes},
          {"recorded_failures", trace.failures.size()},
          {"recorded_policy", trace.recording ? Json(trace.recording->policy) : Json()},
          {"warnings", trace.warnings}};
}

Json describe_backend(const Setup& setup) {
  return {{"backend", setup.backend_spec()},
          {"simulated", !setup.backend().holds_bytes},
          {"like_cuda", setup.backend().has_costly_pages}};
}

/// What a run or a fit was asked to do.
Json describe(const std::string& path, const Trace& trace, const Setup& setup, bool raw) {
  return describe(path, trace) | describe_backend(setup) |
         Json{{"policy", to_string(setup.policy())}, {"raw", raw}};
}

Json describe(const Traffic& traffic) {
  return {{"moved_bytes", traffic.moved_bytes},     {"remapped_bytes", traffic.remapped_bytes},
          {"spilled_bytes", traffic.spilled_bytes}, {"restored_bytes", traffic.restored_bytes},
          {"backend_calls", traffic.backend_calls}, {"driver_calls", traffic.driver_calls},
          {"host_waits", traffic.host_waits}};
}

Json describe(const ReplayResult& result) {
  Json::Array tiers;
  for (const TierSnapshot& tier : result.tiers)
    tiers.push_back({{"name", tier.name}, {"peak_bytes", tier.peak_bytes}});
  return Json{{"peak_reserved_bytes", result.stats.peak_reserved_bytes},
              {"failed_allocations", result.failed_allocations}} |
         describe(Traffic::of(result.stats)) |
         Json{{"planned_allocations", result.stats.planned_allocations},
              {"unplanned_allocations", result.stats.unplanned_allocations},
              {"verified_bytes", result.verified_bytes},
              {"corrupted_blocks", result.corrupted_blocks},
              {"ns_per_event", result.ns_per_event},
              {"tiers", tiers}};
}

Json describe(const BlockGroup& group) {
  return {{"name", group.name},
          {"blocks", group.blocks},
          {"bytes", group.bytes},
          {"blocks_at_peak", group.blocks_at_peak},
          {"bytes_at_peak", group.bytes_at_peak}};
}

Json describe(const Splitter& splitter) {
  return {{"name", splitter.site},
          {"hole_bytes", splitter.hole_bytes},
          {"blocks", splitter.blocks},
          {"bytes", splitter.bytes}};
}

Json describe(const Finding& finding) {
  return {{"kind", finding.kind}, {"title", finding.title}, {"lines", finding.lines}};
}

Json describe(const Change& change) {
  return {{"name", change.name},
          {"old_bytes", change.old_bytes},
          {"new_bytes", change.new_bytes},
          {"growth_bytes", change.growth()}};
}

Json describe(const Shortfall& shortfall) {
  const auto of_holes = [&](std::size_t Shortfall::Holes::*figure) {
    return shortfall.holes ? Json(*shortfall.holes.*figure) : Json();
  };
  return {{"event", shortfall.event + 1},
          {"cause", to_string(shortfall.cause())},
          {"explanation", shortfall.explanation()},
          {"requested_bytes", shortfall.requested_bytes},
          {"live_bytes", shortfall.live_bytes},
          {"waiting_bytes", shortfall.waiting_bytes},
          {"reserved_bytes", shortfall.reserved_bytes},
          {"capacity_bytes", shortfall.capacity},
          {"free_bytes", of_holes(&Shortfall::Holes::bytes)},
          {"largest_hole_bytes", of_holes(&Shortfall::Holes::largest)},
          {"idle_bytes", of_holes(&Shortfall::Holes::idle_bytes)},
          {"other_streams_bytes", of_holes(&Shortfall::Holes::other_streams_bytes)}};
}

Json describe(const Diagnosis& diagnosis) {
  return Json{{"policy", null_if_empty(diagnosis.policy)}, {"title", diagnosis.title()}} |
         describe(diagnosis.shortfall) |
         Json{{"gets_through", detail::names_of(diagnosis.rescuers)}, {"remedy", diagnosis.remedy()}};
}

Json describe(const CapacityStep& step) {
  return Json{{"capacity_bytes", step.capacity}} | describe(step.traffic);
}

template <class Items>
Json describe_each(const Items& items) {
  Json::Array list;
  list.reserve(items.size());
  for (const auto& item : items) list.push_back(describe(item));
  return list;
}

Json describe_leaks(const Trace& trace, std::span<const Leak> leaks) {
  Json::Array list;
  for (const Leak& leak : leaks) {
    list.push_back({{"stack", trace.stacks.lines_of(leak.stack)},
                    {"bytes_per_step", leak.bytes_per_step},
                    {"steps", leak.steps},
                    {"bytes", leak.bytes},
                    {"blocks", leak.blocks},
                    {"category", name_of(leak.category)}});
  }
  return list;
}

Json describe(const Trace& trace, const Findings& findings) {
  return {{"steps", findings.steps},
          {"findings", describe_each(findings.ranked)},
          {"leaks", describe_leaks(trace, findings.leaks)},
          {"by_category", describe_each(findings.breakdown.categories)},
          {"waiting_bytes", findings.waiting_bytes},
          {"splitters", describe_each(findings.splitters)}};
}

Json describe(const std::optional<Recommendation>& one) {
  if (!one) return {};
  return {{"policy", one->policy}, {"spec", one->spec}, {"cost", one->cost}, {"lines", one->lines}};
}

Json describe(const Advice& advice) {
  return {{"advice", advice.verdict},
          {"with_raw_pointers", describe(advice.with_raw_pointers)},
          {"with_handles", describe(advice.with_handles)}};
}

std::string csv_field(const Json& json) {
  if (const auto* const text = std::get_if<std::string>(&json.value))
    return detail::text_field(detail::printable(*text));
  return std::holds_alternative<std::nullptr_t>(json.value) ? "" : detail::text_field(to_compact_text(json));
}

/// Adds the answer once for each of its policies, with that policy's members first.
void add_rows(Json::Array& rows, Json answer) {
  const Json policies = answer["policies"];
  std::erase_if(std::get<Json::Object>(answer.value),
                [](const auto& one) { return one.first == "policies"; });
  const auto* const list = std::get_if<Json::Array>(&policies.value);
  if (list == nullptr) return rows.push_back(std::move(answer));
  for (const Json& policy : *list) rows.push_back(Json{{"trace", Json()}} | policy | answer);
}

}  // namespace

Json describe_inspection(const std::string& path, const Trace& trace, const Findings& findings,
                         std::span<const Diagnosis> diagnoses) {
  const Breakdown& breakdown = findings.breakdown;
  return describe(path, trace) |
         Json{{"peak_event", breakdown.peak.event},
              {"by_size", describe_each(breakdown.sizes)},
              {"by_lifetime", describe_each(breakdown.lifetimes)},
              {"by_stream", describe_each(breakdown.streams)},
              {"by_call_site", describe_each(breakdown.sites)},
              {"by_pool", describe_each(breakdown.pools)},
              {"out_of_memory", describe_each(diagnoses)}} |
         describe(trace, findings);
}

Json describe_replay(const std::string& path, const Trace& trace, const Setup& setup, bool raw,
                     const ReplayResult& result, const std::optional<Diagnosis>& diagnosis) {
  return describe(path, trace, setup, raw) | describe(result) |
         Json{{"out_of_memory", diagnosis ? Json::Array(1, describe(*diagnosis)) : Json::Array()}};
}

Json describe_fit(const std::string& path, const Trace& trace, const Setup& setup, bool raw,
                  std::optional<std::size_t> least) {
  return describe(path, trace, setup, raw) | Json{{"least_capacity_bytes", least}};
}

Json describe_comparison(const std::string& path, const Trace& trace, const Comparison& comparison,
                         std::optional<std::size_t> capacity) {
  Json::Array policies;
  for (const Contender& contender : comparison.contenders) {
    Json entry{{"policy", contender.label(capacity.has_value())},
               {"ran_as", to_string(contender.ran_as.policy())},
               {"needs_handles", contender.needs_handles},
               {"least_capacity_bytes", contender.least_capacity_bytes},
               {"completed", contender.completed()}};
    if (contender.run) entry.update(describe(*contender.run));
    entry["failure"] = contender.shortfall ? describe(*contender.shortfall) : Json();
    entry["by_capacity"] = describe_each(contender.steps);
    policies.push_back(std::move(entry));
  }
  Summary alone(capacity);
  alone.add(path, trace, comparison);
  return describe(path, trace) | describe_backend(comparison.contenders.front().given) |
         Json{{"capacity_bytes", capacity},
              {"policies", policies},
              {"out_of_memory", describe_each(comparison.diagnoses)}} |
         describe(advise(alone)) | Json{{"is_estimated", comparison.is_estimated}} |
         describe(trace, comparison.findings);
}

Json describe_difference(const ComparedRun& old_run, const ComparedRun& new_run,
                         const Difference& difference) {
  const auto describe_run = [](const ComparedRun& run) {
    return describe(run.path, run.trace) |
           Json{{"steps", run.findings.steps}, {"leaks", describe_leaks(run.trace, run.findings.leaks)}};
  };
  return {{"old", describe_run(old_run)},
          {"new", describe_run(new_run)},
          {"growth_bytes", difference.peak.growth()},
          {"max_growth_bytes", difference.most_growth},
          {"passed", difference.passes()},
          {"by_call_site", describe_each(difference.sites)},
          {"by_category", describe_each(difference.categories)}};
}

Json describe_groups(std::span<const BlockGroup> groups) { return describe_each(groups); }

Json describe_summary(const Summary& summary) {
  Json::Array policies;
  for (const Standing& standing : summary.standings) {
    const auto if_it_fits = [&](double ratio) {
      return standing.least_capacity_bytes ? Json(ratio) : Json();
    };
    const Json entry{{"policy", standing.label},
                     {"needs_handles", standing.needs_handles},
                     {"completed_traces", standing.completed},
                     {"least_capacity_bytes", standing.least_capacity_bytes},
                     {"mean_ratio", if_it_fits(summary.mean_ratio(standing))},
                     {"worst_ratio", if_it_fits(standing.worst_ratio)}};
    policies.push_back(entry | describe(standing.traffic));
  }
  const Json totals{{"traces", summary.traces},
                    {"peak_live_bytes", summary.peak_live_bytes},
                    {"largest_trace", summary.largest_trace},
                    {"policies", policies}};
  return totals | describe(advise(summary));
}

std::string to_csv(Json::Array answers) {
  Json::Array rows;
  for (Json& answer : answers) add_rows(rows, std::move(answer));
  Json columns{{"trace", Json()}};
  for (const Json& row : rows) columns.update(row);
  std::string text;
  const auto add_line = [&](const auto& field_of) {
    for (const Json::Member& column : std::get<Json::Object>(columns.value))
      text += field_of(column.first) + ',';
    text.back() = '\n';
  };
  add_line([](const std::string& key) { return key; });
  for (Json& row : rows) add_line([&](const std::string& key) { return csv_field(row[key]); });
  return text;
}

Json describe_plan(const Plan& plan) {
  return {{"buffers", plan.offsets.size()},
          {"capacity_bytes", plan.capacity_bytes},
          {"lower_bound_bytes", plan.lower_bound_bytes},
          {"outcome", to_string(plan.outcome)},
          {"fits", is_within_capacity(plan)}};
}

}  // namespace berth::bench
