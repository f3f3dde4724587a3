#include "bench/baselines/baselines.hpp"
#include "bench/replay/fit.hpp"
#include "bench/replay/layout_recorder.hpp"
#include "bench/trace/writers.hpp"
#include "bench/workloads/workloads.hpp"
#include "core/internal/text.hpp"
#include "tools/berth/answers.hpp"

// The commands that write a trace.

namespace berth::cli {
namespace {

bool wants_snapshot(const Arguments& arguments) {
  if (!arguments.format.empty()) return arguments.format == "snapshot";
  std::string name = detail::lower_case(arguments.output);
  if (name.ends_with(".gz")) name.resize(name.size() - 3);
  if (name.ends_with(".json"))
    throw Error(ErrorCode::invalid_argument, "Berth writes no JSON traces; end the name in .csv or .pickle");
  return name.ends_with(".pickle") || name.ends_with(".pkl");
}

void require_sound_flags(const Arguments& arguments) {
  if (arguments.json && arguments.output == "-")
    throw Error(ErrorCode::invalid_argument,
                "--json needs -o FILE, since the trace would go to the same place");
  if (!wants_snapshot(arguments) && (!arguments.policies.empty() || arguments.capacity))
    throw Error(ErrorCode::invalid_argument,
                "--policy and --capacity lay out a snapshot; add --to snapshot, or leave them out");
}

/// The viewer needs addresses. Where the recorded run's are unknown or unwanted, a replay gives them.
void write_as_snapshot(const Context& context, const bench::Trace& trace, bench::Output& output) {
  const Arguments& arguments = context.arguments;
  if (!trace.recorded.segments.empty() && arguments.policies.empty() && !arguments.capacity)
    return write_snapshot(trace, trace.recorded, "", output);
  const bench::Setup given = context.set_up(arguments.policies.empty() ? std::string(bench::reference_policy)
                                                                       : arguments.policies.front());
  if (given.info().spills_blocks())
    throw Error(ErrorCode::unsupported,
                "a snapshot cannot show a block that has left the device; choose another policy");
  const bench::Setup setup = with_needed_capacity(trace, given.suited_to(trace), {});
  const bench::LaidOutRun run = lay_out(trace, setup, false, context.progress.task("replaying"));
  if (!run.result.succeeded())
    throw OutOfMemory("the trace did not fit, first at " + run.result.first_failure);
  context.progress.say("the snapshot's addresses are simulated, under " + to_string(setup.policy()));
  write_snapshot(trace, run.layout, to_string(setup.policy()), output);
}

ExitStatus write_trace(const Context& context, const bench::Trace& trace) {
  const Arguments& arguments = context.arguments;
  const auto write = [&](bench::Output& output) {
    wants_snapshot(arguments) ? write_as_snapshot(context, trace, output) : write_csv(trace, output);
  };
  if (arguments.output == "-") {
    StreamOutput output(context.out);
    write(output);
    return ExitStatus::done;
  }
  bench::OutputFile file(arguments.output);
  write(file);
  file.commit();
  if (arguments.json) {
    context.out << bench::to_text({{"output", arguments.output},
                                   {"events", trace.events.size()},
                                   {"allocations", trace.allocations},
                                   {"peak_live_bytes", trace.peak_live_bytes}});
  }
  return ExitStatus::done;
}

}  // namespace

ExitStatus convert(const Context& context) {
  const Arguments& arguments = context.arguments;
  require_sound_flags(arguments);
  require_other_file(arguments.traces.front(), arguments.output);
  bench::Trace trace = context.load(arguments.traces.front());
  for (const auto& [device, bytes] : trace.other_devices) {
    trace.warnings.push_back("this is device " + std::to_string(trace.device.value_or(0)) +
                             " alone; in the same run device " + std::to_string(device) + " needs at least " +
                             format_size(bytes));
    context.progress.say("warning: " + trace.warnings.back());
  }
  return write_trace(context, trace);
}

ExitStatus generate(const Context& context) {
  const Arguments& arguments = context.arguments;
  require_sound_flags(arguments);
  bench::WorkloadOptions options{arguments.seed, arguments.steps};
  options.size = arguments.size.value_or(options.size);
  return write_trace(context, bench::generate(arguments.workload, options));
}

}  // namespace berth::cli
