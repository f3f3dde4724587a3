#include <atomic>
#include <csignal>
#include <filesystem>

#include "bench/plan/planning.hpp"
#include "core/internal/at_exit.hpp"
#include "core/internal/text.hpp"
#include "tools/berth/answers.hpp"
#include "tools/explain/figures.hpp"

namespace berth::cli {
namespace {

constinit std::atomic<bool> is_interrupted{false};

/// While the result lasts, the first such signal only sets `is_interrupted`. A second ends the process as
/// usual.
auto catch_once(int signal) noexcept {
  struct sigaction action {};
  action.sa_handler = [](int /*signal*/) { is_interrupted = true; };
  action.sa_flags = static_cast<int>(SA_RESETHAND | SA_RESTART);
  struct sigaction old {};
  sigaction(signal, &action, &old);
  return detail::AtExit([signal, old] { sigaction(signal, &old, nullptr); });
}

void require_three_files(const std::string& input, const std::string& output, const std::string& header) {
  if (output.empty()) throw Error(ErrorCode::invalid_argument, "-o needs a file, or - for standard output");
  require_other_file(input, output);
  if (header.empty()) return;
  require_other_file(input, header);
  std::error_code unknown;
  const auto resolved = [&](const std::string& path) {
    return weakly_canonical(std::filesystem::absolute(path, unknown), unknown);
  };
  if (header == "-" || (resolved(header) == resolved(output) && !unknown))
    throw Error(ErrorCode::invalid_argument, "--header needs a file of its own");
}

Plan solve(const Context& context, const bench::StaticInstance& instance) {
  const Arguments& arguments = context.arguments;
  const std::chrono::duration<double> limit(
      arguments.time_limit.value_or(bench::default_time_limit(arguments.capacity.has_value())));
  const auto show = [&](const PlanProgress& now) {
    const bench::ProgressCallback line =
        context.progress.task("best " + format_size(now.capacity_bytes) + " (" +
                              bench::format_ratio(now.capacity_bytes, now.lower_bound_bytes) +
                              " the bound); Ctrl-C keeps it; time used");
    if (line) line(now.elapsed / limit);
    return !is_interrupted;
  };
  Plan plan =
      detail::make_plan_around(instance.buffers, instance.fixed_offsets, {arguments.capacity, limit, show});
  context.progress.clear();
  return plan;
}

std::string verdict_on(const Plan& plan, std::size_t capacity, bool has_fixed_offsets) {
  const std::string ended = is_interrupted      ? "the search was interrupted"
                            : has_fixed_offsets ? "the search ended"
                                                : "time ran out";
  const std::string within = " " + std::to_string(capacity) + " bytes";
  if (plan.outcome == PlanOutcome::optimal) return "no plan is smaller";
  if (plan.outcome == PlanOutcome::fits) return "it fits in" + within;
  if (plan.outcome == PlanOutcome::best_found)
    return "the best found when " + ended + "; a smaller plan may exist";
  if (plan.outcome == PlanOutcome::not_found)
    return "no plan within" + within + " was found before " + ended + ", but one may exist" +
           (has_fixed_offsets ? "" : "; raise --time-limit");
  return "it cannot fit in" + within +
         (plan.lower_bound_bytes > capacity ? ": more is live at once"
          : has_fixed_offsets               ? ": the fixed offsets leave too little room"
                                            : ": the search has ruled out every layout");
}

void print_plan(std::ostream& out, const Plan& plan, const std::string& verdict) {
  const auto exactly = [](std::size_t bytes) {
    return bench::format_count(bytes) + " bytes (" + format_size(bytes) + ")";
  };
  Table table("ll");
  table.add({"buffers", bench::format_count(plan.offsets.size())});
  table.add({"lower bound", exactly(plan.lower_bound_bytes)});
  table.add({"capacity used", exactly(plan.capacity_bytes)});
  table.add({"over the bound", bench::format_ratio(plan.capacity_bytes, plan.lower_bound_bytes)});
  table.add({"outcome", verdict});
  table.print(out);
}

}  // namespace

ExitStatus plan(const Context& context) {
  const Arguments& arguments = context.arguments;
  const std::string& path = arguments.traces.front();
  require_three_files(path, arguments.output, arguments.header);
  const bench::PlanInput input =
      bench::read_plan_input(path, {arguments.device, context.progress.task("reading")}, arguments.alignment);
  for (const std::string& warning : input.warnings)
    context.progress.say("warning: " + detail::printable(path) + ": " + warning);

  is_interrupted = false;
  const auto on_interrupt = catch_once(SIGINT);
  const auto on_terminate = catch_once(SIGTERM);
  // The files are opened first, so that a wrong name costs no search.
  std::optional<bench::OutputFile> file;
  std::optional<bench::OutputFile> header;
  if (arguments.output != "-") file.emplace(arguments.output);
  if (!arguments.header.empty()) header.emplace(arguments.header);
  const Plan plan = solve(context, input.instance);
  const bool fits = bench::is_within_capacity(plan);
  const std::string verdict =
      verdict_on(plan, arguments.capacity.value_or(0), !input.instance.fixed_offsets.empty());

  if (file) {
    write_plan(input.instance, plan, *file);
    file->commit();
  }
  if (header && fits) {
    write_plan_header(input.instance, plan, arguments.header, *header);
    header->commit();
  }
  if (arguments.json) {
    bench::Json json = bench::describe_plan(plan);
    json.update({{"interrupted", is_interrupted.load()}, {"warnings", input.warnings}});
    if (!file) json["offsets"] = plan.offsets;
    context.out << bench::to_text(json);
  } else if (file) {
    print_plan(context.out, plan, verdict);
  } else {
    StreamOutput output(context.out);
    write_plan(input.instance, plan, output);
    context.progress.say("the plan takes " + std::to_string(plan.capacity_bytes) + " bytes" +
                         (fits ? ": " + verdict : ""));
  }
  if (!fits) context.progress.say(verdict + (header ? ". The header was not written" : ""));
  return fits ? ExitStatus::done : ExitStatus::failed;
}

}  // namespace berth::cli
