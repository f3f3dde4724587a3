#include <algorithm>

#include "core/internal/text.hpp"
#include "tools/berth/answers.hpp"
#include "tools/berth/report/report.hpp"
#include "tools/explain/advice.hpp"
#include "tools/explain/diagnosis.hpp"
#include "tools/explain/figures.hpp"

namespace berth::cli {
namespace {

using bench::Contender;
using bench::Summary;

std::string where_it_ran(const Context& context, const bench::Setup& setup, bool is_like_cuda) {
  const Arguments& arguments = context.arguments;
  const char* const simulated = is_like_cuda ? "simulated like CUDA" : "simulated";
  return (setup.backend().holds_bytes ? "on " + arguments.backend : simulated) +
         (arguments.capacity ? ", in " + format_size(*arguments.capacity) : "");
}

std::string remark_on(const Contender& contender, const Stats& stats) {
  if (stats.spilled_bytes != 0 && contender.given.info().spills_blocks())
    return (contender.needs_handles ? "needs Handles; spills " : "spills ") +
           format_size(stats.spilled_bytes);
  return contender.needs_handles ? "needs Handles" : "";
}

std::vector<std::string> row_of(const Context& context, const bench::Trace& trace,
                                const Contender& contender) {
  std::vector<std::string> row{contender.label(context.arguments.capacity.has_value()), "none", ""};
  if (const std::optional<std::size_t> least = contender.least_capacity_bytes) {
    row[1] = format_size(*least);
    row[2] = bench::format_ratio(*least, trace.peak_live_bytes);
  }
  if (contender.run && contender.completed()) {
    const Stats& stats = contender.run->stats;
    row.insert(row.end(),
               {format_size(stats.peak_reserved_bytes), format_size(stats.moved_bytes),
                format_size(stats.remapped_bytes), bench::format_count(stats.driver_calls),
                bench::format_count(stats.host_waits),
                bench::format_decimal(contender.run->ns_per_event, 0) + " ns", remark_on(contender, stats)});
  } else {
    row.insert(row.end(), {!contender.fault.empty() ? "failed" : "does not fit", "-", "-", "-", "-", "-",
                           contender.shortfall ? std::string(to_string(contender.shortfall->cause())) : ""});
  }
  return row;
}

void print_advice(std::ostream& out, const Summary& summary) {
  const bench::Advice advice = advise(summary);
  print_paragraph(out << '\n', advice.verdict);
  const auto print_one = [&](const char* title, const std::optional<bench::Recommendation>& recommendation) {
    if (!recommendation) return;
    print_paragraph(out << '\n', title + recommendation->spec + ". " + recommendation->cost);
    for (const std::string& line : recommendation->lines) out << "    " << line << '\n';
  };
  print_one("With raw pointers, as under PyTorch: ", advice.with_raw_pointers);
  print_one("With Handles, in a runtime of your own: ", advice.with_handles);
}

void print_steps_below_peak(std::ostream& out, const bench::Trace& trace, const Contender& contender) {
  if (contender.steps.empty() || contender.steps.front().capacity >= trace.needed_bytes) return;
  print_paragraph(out << '\n', contender.label(true) + " goes below the live peak. " +
                                   (contender.given.spills_tensors()
                                        ? "With the uses that the recording has noted"
                                        : "If each block is used only as it is made and freed") +
                                   ", that costs:");
  Table table("rrrrrr");
  table.add({"capacity", "of live", "spilled", "restored", "moved", "of allocated"});
  for (auto step = contender.steps.rbegin(); step != contender.steps.rend(); ++step) {
    if (step->capacity >= trace.needed_bytes) continue;
    const bench::Traffic& traffic = step->traffic;
    table.add({format_size(step->capacity), bench::format_ratio(step->capacity, trace.peak_live_bytes),
               format_size(traffic.spilled_bytes), format_size(traffic.restored_bytes),
               format_size(traffic.moved_bytes),
               bench::format_share(traffic.bytes(), trace.allocated_bytes)});
  }
  table.print(out);
}

void print_comparison(const Context& context, const std::string& path, const bench::Trace& trace,
                      const bench::Comparison& comparison) {
  const Arguments& arguments = context.arguments;
  const bench::Setup& any = comparison.contenders.front().given;
  context.out << '\n'
              << detail::printable(path) << (trace.device ? ", device " + std::to_string(*trace.device) : "")
              << ": " << bench::format_count(trace.allocations) << " allocations, peak live "
              << format_size(trace.peak_live_bytes) << ", "
              << where_it_ran(context, any, any.backend().has_costly_pages) << "\n\n";

  Table table("lrrrrrrrrl");
  table.add({"policy", "least memory", "of live", "peak reserved", "moved", "remapped", "calls", "waits",
             "time/event"});
  std::vector<std::string> at_least;
  for (const Contender& contender : comparison.contenders) {
    table.add(row_of(context, trace, contender));
    if (contender.ran_as.policy() != contender.given.policy())
      at_least.push_back(contender.label(arguments.capacity.has_value()));
  }
  if (comparison.held_bytes) table.add({"(recorded run)", "", "", format_size(*comparison.held_bytes)});
  table.print(context.out);
  if (!at_least.empty()) context.out << "\nRun at their least memory: " << detail::join(at_least) << ".\n";
  if (comparison.is_estimated)
    context.out << "The trace is long, so the least memory is an estimate; 'berth fit' searches in full.\n";
  for (const Contender& contender : comparison.contenders)
    print_steps_below_peak(context.out, trace, contender);
  for (const bench::Diagnosis& diagnosis : comparison.diagnoses) print_diagnosis(context.out, diagnosis);
}

void print_summary(const Context& context, const Summary& summary) {
  // Only some of the traces may have been simulated like CUDA.
  context.out << "\nAll " << summary.traces << " traces, "
              << where_it_ran(context, summary.standings.front().setup, false)
              << ". The largest peak live is " << format_size(summary.peak_live_bytes) << ", in "
              << detail::printable(summary.largest_trace) << ".\n\n";
  Table table("lrrrrrrl");
  table.add({"policy", "completes", "least memory", "mean of live", "worst", "moved", "remapped"});
  for (const bench::Standing& standing : summary.standings) {
    const std::optional<std::size_t> least = standing.least_capacity_bytes;
    const auto ratio = [&](double value) { return least ? bench::format_decimal(value, 3) + "x" : ""; };
    table.add({standing.label, std::to_string(standing.completed), least ? format_size(*least) : "none",
               ratio(summary.mean_ratio(standing)), ratio(standing.worst_ratio),
               format_size(standing.traffic.moved_bytes), format_size(standing.traffic.remapped_bytes),
               standing.needs_handles ? "needs Handles" : ""});
  }
  table.print(context.out);
}

}  // namespace

ExitStatus compare(const Context& context) {
  const Arguments& arguments = context.arguments;
  const std::vector<bench::Setup> setups =
      bench::setups_for(context.registry, arguments.backend, arguments.policies, arguments.capacity);
  const bench::CompareOptions options{arguments.raw, arguments.capacity,
                                      [&](const std::string& task) { return context.progress.task(task); }};
  Answers answers(context);
  std::optional<Report> report;
  if (!arguments.html.empty()) report.emplace(arguments.html, answers.files());
  Summary summary(arguments.capacity);
  const ExitStatus status = answers.for_each([&](const std::string& path, const bench::Trace& trace) {
    const bench::Comparison comparison = bench::compare(trace, setups, options);
    if (report) report->add(path, trace, comparison, options);
    context.progress.clear();
    for (const Contender& contender : comparison.contenders) {
      if (!contender.fault.empty()) context.progress.say(contender.fault);
    }
    if (const auto own = bench::recorded_setup(trace, context.registry);
        own && bench::is_for_firmware(own->info()))
      context.progress.say(
          "this trace is of the firmware arena, whose size 'berth fit --policy micro' finds");
    summary.add(path, trace, comparison);
    answers.add(describe_comparison(path, trace, comparison, arguments.capacity));
    if (answers.are_for_people()) {
      print_findings(context.out, path, answers.are_many(), comparison.findings);
      print_comparison(context, path, trace, comparison);
    }
    const bool any_completed = std::ranges::any_of(comparison.contenders, &Contender::completed);
    const bool others_may_fit =
        arguments.device || std::ranges::all_of(trace.other_devices, [&](const bench::OtherDevice& other) {
          return other.needed_bytes <= arguments.capacity.value_or(unlimited);
        });
    return any_completed && others_may_fit ? ExitStatus::done : ExitStatus::failed;
  });
  if (answers.are_for_people() && summary.traces > 1) print_summary(context, summary);
  if (answers.are_for_people()) print_advice(context.out, summary);
  answers.print_all(
      {{"backend", arguments.backend}, {"raw", arguments.raw}, {"summary", describe_summary(summary)}});
  if (report) report->write(summary);
  return status;
}

}  // namespace berth::cli
