#include "bench/replay/fit.hpp"
#include "bench/replay/replay.hpp"
#include "core/internal/text.hpp"
#include "tools/berth/answers.hpp"
#include "tools/explain/figures.hpp"

// The commands that run one policy.

namespace berth::cli {
namespace {

using bench::format_count;
using bench::Setup;
using bench::Trace;

bench::ReplayResult run_once(const Context& context, const Trace& trace, const Setup& setup, bool verify) {
  bench::ReplayResult result = bench::replay(
      trace, setup,
      {.raw = context.arguments.raw, .verify = verify, .progress = context.progress.task("replaying")});
  context.progress.clear();
  return result;
}

bench::FitOptions fit_options(const Context& context, const Setup& setup) {
  return {context.arguments.raw, context.progress.task("fitting " + to_string(setup.policy()))};
}

Table start_table(const Context& context, const std::string& path, const Trace& trace, const Setup& setup) {
  const Arguments& arguments = context.arguments;
  const bool is_raw = arguments.raw || setup.follows_a_runtime(arguments.raw);
  Table table = cli::start_table(path, trace);
  table.add({"policy", to_string(setup.policy()) + " on " + arguments.backend +
                           (setup.backend().holds_bytes        ? ""
                            : setup.backend().has_costly_pages ? " (simulated like CUDA)"
                                                               : " (simulated)") +
                           (is_raw                 ? ", with raw pointers"
                            : trace.tells_bindings ? ", with Handles as recorded"
                                                   : ", with Handles")});
  return table;
}

void add_run(Table& table, const Trace& trace, const bench::ReplayResult& result, bool verify) {
  add_size(table, "peak reserved", result.stats.peak_reserved_bytes, trace);
  table.add({"failed allocations", format_count(result.failed_allocations)});
  table.add({"moved", format_size(result.stats.moved_bytes)});
  if (result.stats.remapped_bytes != 0) table.add({"remapped", format_size(result.stats.remapped_bytes)});
  if (!result.tiers.empty()) {
    table.add({"spilled", format_size(result.stats.spilled_bytes)});
    table.add({"restored", format_size(result.stats.restored_bytes)});
  }
  for (const TierSnapshot& tier : result.tiers)
    table.add({"peak in " + detail::printable(tier.name), format_size(tier.peak_bytes)});
  if (const std::uint64_t all = result.stats.planned_allocations + result.stats.unplanned_allocations;
      all != 0)
    table.add({"from the plan",
               format_count(result.stats.planned_allocations) + " of " + format_count(all) + " allocations"});
  if (verify) table.add({"verified", format_size(result.verified_bytes)});
  table.add({"backend calls", format_count(result.stats.backend_calls)});
  table.add({"driver calls", format_count(result.stats.driver_calls)});
  if (result.stats.host_waits != 0) table.add({"host waits", format_count(result.stats.host_waits)});
  table.add({"time per event", bench::format_decimal(result.ns_per_event, 1) + " ns"});
}

std::string arena_declaration(const Trace& trace, const Setup& setup, std::size_t bytes) {
  if (!trace.failures.empty()) return "not known: record again, with more bytes or more blocks";
  const std::size_t least = setup.backend().alignment;
  std::size_t most = least;
  for (const bench::Event& event : trace.events) most = std::max(most, event.alignment());
  return (most > least ? "alignas(" + std::to_string(most) + ") " : "") + "static berth::micro::Arena<" +
         std::to_string(bytes) + ", " + std::to_string(trace.slots) + ", " + std::to_string(least) +
         "> arena;";
}

}  // namespace

ExitStatus replay(const Context& context) {
  const Arguments& arguments = context.arguments;
  const Setup given = context.set_up(arguments.policies.front());
  Answers answers(context);
  if (answers.are_many()) given.require_repeatable();
  const ExitStatus status = answers.for_each([&](const std::string& path, const Trace& trace) {
    given.require_recording_apart_from(path);
    const Setup setup = with_needed_capacity(trace, given.suited_to(trace), fit_options(context, given));
    const bench::ReplayResult result = run_once(context, trace, setup, arguments.verify);
    const std::optional<bench::Diagnosis> diagnosis =
        result.first_failed_event ? diagnose_replayed(trace, setup, arguments.raw) : std::nullopt;
    answers.add(describe_replay(path, trace, setup, arguments.raw, result, diagnosis));
    if (answers.are_for_people()) {
      Table table = start_table(context, path, trace, setup);
      add_run(table, trace, result, arguments.verify);
      table.print(context.out);
      if (diagnosis) print_diagnosis(context.out, *diagnosis);
    }
    if (result.failed_allocations != 0)
      context.progress.say("the trace did not fit, first at " + result.first_failure);
    if (result.corrupted_blocks != 0)
      context.progress.say(format_count(result.corrupted_blocks) + " blocks lost their contents");
    return result.succeeded() ? ExitStatus::done : ExitStatus::failed;
  });
  answers.print("peak_reserved_bytes", "peak reserved");
  return status;
}

ExitStatus fit(const Context& context) {
  const Arguments& arguments = context.arguments;
  const Setup given = context.set_up(arguments.policies.front());
  given.require_repeatable();
  if (given.has_capacity())
    throw Error(ErrorCode::invalid_spec, "fit looks for the capacity, so leave the option 'capacity' out");
  Answers answers(context);
  const ExitStatus status = answers.for_each([&](const std::string& path, const Trace& trace) {
    const Setup setup = given.suited_to(trace);
    const std::optional<std::size_t> least = least_capacity(trace, setup, fit_options(context, setup));
    context.progress.clear();
    answers.add(describe_fit(path, trace, setup, arguments.raw, least));
    if (!least) {
      const Setup roomy = setup.with_capacity(ample_capacity(trace, setup));
      context.progress.say("no capacity completes this trace; " + detail::quote(to_string(roomy.policy())) +
                           " fails at " + run_once(context, trace, roomy, false).first_failure);
      return ExitStatus::failed;
    }
    Table table = start_table(context, path, trace, setup);
    add_size(table, "least capacity", *least, trace);
    table.add({"spec", to_string(setup.with_capacity(*least).policy())});
    if (bench::is_for_firmware(setup.info()))
      table.add({"on the device", arena_declaration(trace, setup, *least)});
    if (answers.are_for_people()) table.print(context.out);
    return ExitStatus::done;
  });
  answers.print("least_capacity_bytes", "least capacity");
  return status;
}

}  // namespace berth::cli
