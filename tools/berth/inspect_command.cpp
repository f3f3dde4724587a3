#include <span>

#include "tools/berth/answers.hpp"
#include "tools/explain/figures.hpp"

namespace berth::cli {
namespace {

constexpr std::size_t most_ranked_rows = 10;

void print_groups(std::ostream& out, const char* title, std::span<const bench::BlockGroup> groups,
                  const bench::Trace& trace, std::size_t most_rows = unlimited) {
  if (groups.empty()) return;
  // The name comes last, since a call site may be long.
  Table table("rrrrrl");
  table.add({"at the peak", "share", "blocks", "allocated", "blocks", title});
  for (const bench::BlockGroup& group : groups.first(std::min(groups.size(), most_rows))) {
    table.add({format_size(group.bytes_at_peak),
               bench::format_share(group.bytes_at_peak, trace.peak_live_bytes),
               bench::format_count(group.blocks_at_peak), format_size(group.bytes),
               bench::format_count(group.blocks), group.name});
  }
  if (groups.size() > most_rows)
    table.add({"", "", "", "", "",
               "and " + bench::format_count(groups.size() - most_rows) + " more, which --json gives"});
  table.print(out << '\n');
}

void print_contents(std::ostream& out, const std::string& path, const bench::Trace& trace,
                    const bench::Findings& findings) {
  const bench::Breakdown& breakdown = findings.breakdown;
  Table table = start_table(path, trace);
  table.add({"peak at event",
             bench::format_count(breakdown.peak.event) + " of " + bench::format_count(trace.events.size())});
  table.add({"peak live blocks", bench::format_count(trace.slots)});
  if (trace.recorded_peak_reserved_bytes)
    add_size(table, "recorded peak reserved", *trace.recorded_peak_reserved_bytes, trace);
  if (const std::optional<bench::Recording>& recording = trace.recording)
    table.add({"recorded under", recording->policy + " on " + recording->backend});
  table.add({"streams", bench::format_count(trace.streams.size())});
  if (findings.steps != 0) table.add({"steps", bench::format_count(findings.steps)});
  table.print(out << '\n');

  if (breakdown.categories.size() > 1) print_groups(out, "category", breakdown.categories, trace);
  print_groups(out, "call site", breakdown.sites, trace, most_ranked_rows);
  print_groups(out, "size", breakdown.sizes, trace);
  print_groups(out, "lifetime", breakdown.lifetimes, trace);
  if (breakdown.streams.size() > 1) print_groups(out, "stream", breakdown.streams, trace, most_ranked_rows);
  print_groups(out, "pool", breakdown.pools, trace, most_ranked_rows);
}

}  // namespace

ExitStatus inspect(const Context& context) {
  const Arguments& arguments = context.arguments;
  const std::string policy = arguments.policies.empty() ? "" : arguments.policies.front();
  if (!policy.empty()) context.set_up(policy).require_repeatable();
  Answers answers(context);
  const ExitStatus status = answers.for_each([&](const std::string& path, const bench::Trace& trace) {
    const std::vector<bench::Diagnosis> diagnoses =
        diagnose(trace, context.registry, arguments.capacity, policy);
    const bench::Findings findings = findings_of(trace, context.registry);
    answers.add(describe_inspection(path, trace, findings, diagnoses));
    if (!answers.are_for_people()) return ExitStatus::done;
    print_findings(context.out, path, answers.are_many(), findings);
    for (const bench::Diagnosis& diagnosis : diagnoses) print_diagnosis(context.out, diagnosis);
    if ((arguments.capacity || !policy.empty()) && (diagnoses.empty() || diagnoses.back().policy.empty()))
      context.out << "\nA replay (simulated) is never out of memory.\n";
    print_contents(context.out, path, trace, findings);
    return ExitStatus::done;
  });
  answers.print("peak_live_bytes", "peak live");
  return status;
}

}  // namespace berth::cli
