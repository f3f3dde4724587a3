#include "tools/berth/command_line.hpp"

#include <CLI/CLI.hpp>

#include <algorithm>

#include <berth/berth.hpp>

#include "api/cpp/environment.hpp"
#include "bench/workloads/workloads.hpp"
#include "core/internal/text.hpp"
#include "tools/berth/commands.hpp"

namespace berth::cli {
namespace {

using detail::quote;
using Command = ExitStatus (*)(const Context&);

class Parser {
 public:
  Parser()
      : app_("Berth: see where a run's memory goes, and find the policy that needs the least.", "berth") {
    app_.set_version_flag("--version", "berth " + std::string(version()));
    app_.require_subcommand(0, 1);
    app_.footer(
        "A SPEC is name[:key=value,...], such as compacting:capacity=8GiB. 'berth list' shows them all.\n"
        "Exit status: 0 done, 1 did not fit, verify or pass, 2 bad usage or input.");

    add("list", list, "Show the backends and devices here, their policies, and all options");

    CLI::App& inspecting =
        add("inspect", inspect, "Show a run's leaks, what is live at its peak, and why it ran out of memory");
    add_traces(inspecting);
    add_size(inspecting, "--capacity", arguments_.capacity, "Replay in this much too, and explain a failure");
    add_policy(inspecting, "The policy of that replay (default: the recorded one, or torch)");

    CLI::App& replaying = add("replay", replay, "Run a trace once under one policy");
    add_run_options(replaying);
    add_policy(replaying, "The policy to run")->required();
    add_capacity(replaying);
    replaying.add_flag("--verify", arguments_.verify, "Fill each block with its own pattern, and check it");

    CLI::App& fitting = add("fit", fit, "Find the least capacity from which a trace reliably completes");
    add_run_options(fitting);
    add_policy(fitting, "The policy to run")->required();

    CLI::App& comparing = add("compare", compare, "Put every policy side by side, and say which to use");
    add_run_options(comparing);
    add_repeated(comparing, "--policy", arguments_.policies, "A policy to compare; repeat it (default: all)")
        ->type_name("SPEC");
    add_capacity(comparing);
    comparing.add_option("--html", arguments_.html, "Also write a report, as one page that needs no network")
        ->type_name("FILE");

    CLI::App& diffing = add("diff", diff, "Show what grew from one run to another, by call site");
    diffing.add_option("OLD", arguments_.old_trace, trace_help)->required()->type_name("FILE");
    add_single(diffing, "NEW", arguments_.traces, "The later run's trace")->required()->type_name("FILE");
    add_device(diffing);
    diffing
        .add_option_function<std::string>(
            "--max-growth", [this](const std::string& text) { arguments_.max_growth = text; },
            "Fail if the live peak has grown by more than this, such as 5% or 64MiB")
        ->type_name("LIMIT");

    CLI::App& converting = add("convert", convert, "Write a trace as Berth's CSV, or for PyTorch's viewer");
    add_single(converting, "TRACE", arguments_.traces, trace_help)->required()->type_name("FILE");
    add_device(converting);
    add_output_options(converting);

    add_plan_options(
        add("plan", plan, "Solve offsets ahead of time, for an arena at the peak of live bytes"));
    add_generate_options(add("generate", generate, "Write a synthetic trace"));
    add_check_options(
        add("check", check_policy, "Test a policy against the rules that every policy must keep"));
  }

  /// Returns null if it has answered by itself, with help or the version. Throws `Error` for bad usage.
  Command parse(const std::vector<std::string>& words, std::ostream& out) {
    try {
      app_.parse(std::vector<std::string>(words.rbegin(), words.rend()));
    } catch (const CLI::Success& request) {
      app_.exit(request, out, out);
      return nullptr;
    } catch (const CLI::ParseError& error) {
      throw Error(ErrorCode::invalid_argument, explain(error));
    }
    if (command_ == nullptr)
      throw Error(ErrorCode::invalid_argument,
                  "name a command: " + detail::join(names_) + ". See 'berth --help'.");
    return command_;
  }

  [[nodiscard]] const Arguments& arguments() const noexcept { return arguments_; }

 private:
  static constexpr const char* trace_help =
      "A PyTorch snapshot or profile, an RMM log, a static instance or Berth's CSV; - is standard input";

  CLI::App& add(const std::string& name, Command command, const std::string& help) {
    CLI::App& parser = *app_.add_subcommand(name, help);
    parser.callback([this, command] { command_ = command; });
    parser.add_flag("--json", arguments_.json, "Print one JSON object");
    add_repeated(parser, "--plugin", arguments_.plugins,
                 "Load policies or backends from a shared library; repeat it")
        ->type_name("FILE");
    names_.push_back(name);
    return parser;
  }

  void add_traces(CLI::App& parser) {
    parser.add_option("TRACE", arguments_.traces, std::string(trace_help) + ". Or several, or a folder")
        ->required()
        ->type_name("FILE");
    add_device(parser);
    parser.add_flag("--csv", arguments_.csv, "Print the same as CSV")->excludes("--json");
  }

  void add_device(CLI::App& parser) {
    const auto read = [this](const std::string& text) {
      arguments_.device =
          detail::lower_case(text) == "cpu" ? bench::cpu_device : whole_number("--device", text);
    };
    parser
        .add_option_function<std::string>("--device", read,
                                          "Which of a file's devices (default: the busiest accelerator)")
        ->type_name("N|cpu");
  }

  CLI::Option* add_policy(CLI::App& parser, const std::string& help) {
    return add_single(parser, "--policy", arguments_.policies, help)->type_name("SPEC");
  }

  void add_output_options(CLI::App& parser) {
    parser
        .add_option("-o,--output", arguments_.output,
                    "Where to write; .gz compresses (default: standard output)")
        ->type_name("FILE");
    parser
        .add_option("--to", arguments_.format,
                    "The format (default: snapshot for .pickle or .pkl, and else csv)")
        ->check(CLI::IsMember({"csv", "snapshot"}));
    add_policy(parser, "Lay a snapshot out by this policy (default: as recorded, or torch)");
    add_capacity(parser);
  }

  void add_generate_options(CLI::App& parser) {
    std::string help = "One of:";
    for (const bench::Workload& workload : bench::workloads())
      help.append("\n").append(workload.name).append(": ").append(workload.summary);
    parser.add_option("WORKLOAD", arguments_.workload, help)->required()->type_name("NAME");
    add_number(parser, "--seed", arguments_.seed, "The same seed gives the same trace (default: 1)");
    add_number(parser, "--steps", arguments_.steps, "How many steps (default: the workload's own)");
    add_size(parser, "--size", arguments_.size, "About the peak of live bytes (default: 8GiB)");
    add_output_options(parser);
  }

  void add_plan_options(CLI::App& parser) {
    add_single(parser, "INPUT", arguments_.traces, "A static instance, or any trace; - is standard input")
        ->required()
        ->type_name("FILE");
    add_device(parser);
    parser
        .add_option("-o,--output", arguments_.output,
                    "Where to write the offsets, as CSV (default: standard output)")
        ->type_name("FILE");
    parser.add_option("--header", arguments_.header, "Also write them as a C header")->type_name("FILE");
    add_size(parser, "--capacity", arguments_.capacity, "Stop at the first plan within this");
    add_size(parser, "--alignment", arguments_.alignment,
             "The least of any buffer (default: 1; for a trace 256, or as recorded)");
    const auto read = [this](const std::string& text) {
      arguments_.time_limit = detail::number_in<double>(text);
      if (!(arguments_.time_limit >= 0))
        throw CLI::ValidationError("--time-limit", quote(text) + " is not a number of seconds");
    };
    parser
        .add_option_function<std::string>("--time-limit", read,
                                          "How long to search (default: 10, and 60 with --capacity)")
        ->type_name("SECONDS");
  }

  void add_check_options(CLI::App& parser) {
    parser.preparse_callback([this](std::size_t /*words*/) { arguments_.backend = "host"; });
    add_policy(parser, "The policy to test")->required();
    parser.add_option("--backend", arguments_.backend, "Where the memory comes from (default: host)")
        ->type_name("SPEC");
    add_repeated(parser, "--rule", arguments_.rules, "A rule to run; repeat it (default: all)")
        ->type_name("NAME");
    parser.add_flag("--no-capacity", arguments_.no_capacity, "Run a policy that grows with no limit");
    add_number(parser, "--seed", arguments_.seed, "The random workload's seed (default: 1)");
    add_number(parser, "--steps", arguments_.steps,
               "The random workload's length (default: " + std::to_string(default_check_steps) + ")");
  }

  /// CLI11 by itself takes -1 for a large number, and 010 for 8.
  static std::uint64_t whole_number(const std::string& name, const std::string& text) {
    if (const std::optional number = detail::number_in<std::uint64_t>(text)) return *number;
    throw CLI::ValidationError(name, quote(text) + " is not a whole number");
  }

  template <class Target>
  static void add_number(CLI::App& parser, const std::string& name, Target& target, const std::string& help) {
    const auto read = [name, &target](const std::string& text) { target = whole_number(name, text); };
    parser.add_option_function<std::string>(name, read, help)->type_name("N");
  }

  void add_run_options(CLI::App& parser) {
    add_traces(parser);
    parser.add_option("--backend", arguments_.backend, "Where the memory comes from (default: sim)")
        ->type_name("SPEC");
    parser.add_flag("--raw", arguments_.raw,
                    "Use unbound pointers in place of Handles, so that nothing can move");
  }

  void add_capacity(CLI::App& parser) {
    add_size(parser, "--capacity", arguments_.capacity, "The most to hold from the backend, such as 24GiB");
  }

  static void add_size(CLI::App& parser, const std::string& name, std::optional<std::size_t>& target,
                       const std::string& help) {
    const auto read = [name, &target](const std::string& text) {
      try {
        target = parse_size(text);
      } catch (const Error& error) {
        throw CLI::ValidationError(name, error.what());
      }
      if (target == 0) throw CLI::ValidationError(name, "it must be at least 1");
    };
    parser.add_option_function<std::string>(name, read, help)->type_name("SIZE");
  }

  static CLI::Option* add_repeated(CLI::App& parser, const std::string& name,
                                   std::vector<std::string>& values, const std::string& help) {
    return parser.add_option(name, values, help)->allow_extra_args(false);
  }

  static CLI::Option* add_single(CLI::App& parser, const std::string& name, std::vector<std::string>& values,
                                 const std::string& help) {
    return parser.add_option_function<std::string>(
        name, [&values](const std::string& value) { values = {value}; }, help);
  }

  /// A misspelt word is the likelier cause than what it leaves missing, so it is named first.
  [[nodiscard]] std::string explain(const CLI::ParseError& error) const {
    const std::vector<CLI::App*> chosen = app_.get_subcommands();
    const std::vector<std::string> unknown = app_.remaining(true);
    if (chosen.empty() && !unknown.empty()) {
      return "there is no command " + quote(unknown.front()) + "." +
             detail::suggestion(unknown.front(), names_) + " The commands are: " + detail::join(names_) + ".";
    }
    const std::string name = chosen.empty() ? "berth" : "berth " + chosen.front()->get_name();
    const std::string see_help = " See '" + name + " --help'.";
    const auto flag = std::find_if(unknown.begin(), unknown.end(),
                                   [](const std::string& word) { return word.starts_with('-'); });
    if (flag == unknown.end()) return detail::printable(error.what()) + "." + see_help;

    std::vector<std::string> flags;
    for (const CLI::Option* option : chosen.front()->get_options()) flags.push_back(option->get_name());
    const std::string typed = flag->substr(0, flag->find('='));
    if (std::find(flags.begin(), flags.end(), typed) != flags.end())
      return quote(typed) + " goes after the command." + see_help;
    return "'" + name + "' has no option " + quote(typed) + "." + detail::suggestion(typed, flags) + see_help;
  }

  CLI::App app_;
  Arguments arguments_;
  Command command_ = nullptr;
  std::vector<std::string> names_;
};

/// Each command looks after its traces itself. Plugins and plans are inputs too.
void require_outputs_apart(const Arguments& arguments) {
  std::vector<std::string> inputs = arguments.plugins;
  for (const std::string& policy : arguments.policies) {
    const Spec spec = Spec::parse(policy);
    if (const std::string* const plan = spec.find("plan")) inputs.push_back(*plan);
  }
  for (const std::string& input : inputs) {
    for (const std::string& output : {arguments.output, arguments.header, arguments.html})
      bench::require_other_file(input, output);
  }
}

}  // namespace

int run(Registry& registry, const std::vector<std::string>& words, std::ostream& out,
        ProgressLine& progress) {
  try {
    Parser parser;
    ExitStatus status = ExitStatus::done;
    if (const Command command = parser.parse(words, out)) {
      require_outputs_apart(parser.arguments());
      detail::load_listed_plugins(registry);
      for (const std::string& path : parser.arguments().plugins) load_plugin(path, registry);
      status = command({registry, parser.arguments(), out, progress});
    }
    if (out.flush()) return static_cast<int>(status);
    progress.say("cannot write the output");
  } catch (const OutOfMemory& error) {
    progress.say(error.what());
    return static_cast<int>(ExitStatus::failed);
  } catch (const std::bad_alloc&) {
    progress.say("this machine has too little memory for the trace");
  } catch (const std::exception& error) {
    progress.say(error.what());
  }
  return static_cast<int>(ExitStatus::bad_input);
}

}  // namespace berth::cli
