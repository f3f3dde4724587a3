#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <ostream>
#include <string>
#include <vector>

#include <berth/registry.hpp>

#include "bench/replay/setup.hpp"
#include "bench/trace/trace.hpp"
#include "tools/berth/progress_line.hpp"

namespace berth::cli {

enum class ExitStatus : int {
  done = 0,
  failed = 1,     ///< The trace did not fit or did not verify, the policy broke a rule, or the peak grew.
  bad_input = 2,  ///< Wrong usage, a wrong spec or a file that cannot be read.
};

inline constexpr std::size_t default_check_steps = 30'000;

/// The command line, as parsed. Each command reads the members that it has flags for.
struct Arguments {
  std::vector<std::string> traces;
  std::vector<std::string> policies;
  std::vector<std::string> plugins;
  std::vector<std::string> rules;
  std::string backend = "sim";
  std::optional<std::size_t> capacity;
  std::optional<std::size_t> device;
  std::uint64_t seed = 1;
  std::optional<std::size_t> steps;
  std::optional<std::size_t> size;
  std::optional<std::size_t> alignment;
  std::optional<double> time_limit;
  std::optional<std::string> max_growth;
  std::string old_trace;
  std::string header;
  std::string workload;
  std::string output = "-";
  std::string format;
  std::string html;
  bool no_capacity = false;
  bool raw = false;
  bool verify = false;
  bool json = false;
  bool csv = false;
};

struct Context {
  const Registry& registry;
  const Arguments& arguments;
  std::ostream& out;
  ProgressLine& progress;  ///< Also the way to stderr, since a message must first clear the line.

  /// Reads a trace, and prints its warnings.
  [[nodiscard]] bench::Trace load(const std::string& path) const;
  /// Puts a policy spec together with `--backend` and `--capacity`.
  [[nodiscard]] bench::Setup set_up(const std::string& policy) const;
};

// Bad input is thrown, as `Error` or `TraceError`.
ExitStatus list(const Context& context);
ExitStatus inspect(const Context& context);
ExitStatus replay(const Context& context);
ExitStatus fit(const Context& context);
ExitStatus compare(const Context& context);
ExitStatus diff(const Context& context);
ExitStatus convert(const Context& context);
ExitStatus generate(const Context& context);
ExitStatus plan(const Context& context);
ExitStatus check_policy(const Context& context);

}  // namespace berth::cli
