#include "core/internal/text.hpp"
#include "tools/berth/answers.hpp"
#include "tools/explain/difference.hpp"
#include "tools/explain/figures.hpp"

namespace berth::cli {
namespace {

using bench::Change;

constexpr std::size_t most_changes_each_way = 10;

std::string signed_size(std::int64_t bytes) {
  return (bytes < 0 ? "-" : "+") + format_size(static_cast<std::size_t>(std::abs(bytes)));
}

void print_changes(std::ostream& out, const char* title, std::span<const Change> changes) {
  if (changes.empty()) return;
  Table table("rrrl");
  table.add({"at the peak", "old", "new", title});
  const std::size_t left_out = changes.size() - std::min(changes.size(), 2 * most_changes_each_way);
  for (std::size_t index = 0; index < changes.size(); ++index) {
    if (index == most_changes_each_way && left_out != 0) {
      table.add({"", "", "", "and " + bench::format_count(left_out) + " more, which --json gives"});
      index += left_out;
    }
    const Change& change = changes[index];
    table.add({signed_size(change.growth()), format_size(change.old_bytes), format_size(change.new_bytes),
               change.name});
  }
  table.print(out << '\n');
}

std::string verdict_on(const bench::Difference& difference) {
  const Change& peak = difference.peak;
  const auto amount = static_cast<std::size_t>(std::abs(peak.growth()));
  std::string text =
      amount == 0 ? "The live peak is " + format_size(peak.new_bytes) + " in both runs."
                  : std::string("The live peak ") + (peak.growth() > 0 ? "grew" : "fell") + " by " +
                        format_size(amount) + " (" + bench::format_share(amount, peak.old_bytes) +
                        "), from " + format_size(peak.old_bytes) + " to " + format_size(peak.new_bytes) + ".";
  if (!difference.most_growth) return text;
  return text + " That is " + (difference.passes() ? "within" : "past") + " the limit of " +
         signed_size(static_cast<std::int64_t>(std::min(*difference.most_growth, unlimited / 2))) + ".";
}

}  // namespace

ExitStatus diff(const Context& context) {
  const Arguments& arguments = context.arguments;
  const auto limit =
      arguments.max_growth ? std::optional<bench::GrowthLimit>(*arguments.max_growth) : std::nullopt;
  const bench::ComparedRun old_run(arguments.old_trace, context.load(arguments.old_trace), context.registry);
  const bench::ComparedRun new_run(arguments.traces.front(), context.load(arguments.traces.front()),
                                   context.registry);
  const bench::Difference difference(old_run, new_run, limit);
  if (arguments.json) {
    context.out << bench::to_text(describe_difference(old_run, new_run, difference));
  } else {
    print_paragraph(context.out, verdict_on(difference));
    print_changes(context.out, "call site", difference.sites);
    if (new_run.findings.breakdown.categories.size() > 1)
      print_changes(context.out, "category", difference.categories);
    for (const bench::Finding& finding : new_run.findings.ranked) {
      if (finding.kind == "leak") print_finding(context.out << '\n', finding);
    }
  }
  return difference.passes() ? ExitStatus::done : ExitStatus::failed;
}

}  // namespace berth::cli
