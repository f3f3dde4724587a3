#include <unistd.h>

#include <csignal>
#include <iostream>

#include <berth/berth.hpp>

#include "bench/baselines/baselines.hpp"
#include "tools/berth/command_line.hpp"

int main(int argc, char** argv) {
  static_cast<void>(std::signal(SIGXFSZ, SIG_IGN));  // So that a write past `ulimit -f` gets its message.
  berth::Registry registry;
  berth::add_builtins(registry);
  berth::bench::add_baselines(registry);
  berth::cli::ProgressLine progress(std::cerr, isatty(STDERR_FILENO) != 0);
  return berth::cli::run(registry, {argv + 1, argv + argc}, std::cout, progress);
}
