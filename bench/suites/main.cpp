#include <filesystem>
#include <iostream>
#include <span>
#include <thread>

#include "bench/suites/ratio_reporter.hpp"
#include "bench/suites/suites.hpp"
#include "bench/trace/read_trace.hpp"

namespace berth::bench {
namespace {

int run(int argc, char** argv) {
  make_room_for_peers(argv);
  // The C library skips its locks until a process has had a second thread. Real runtimes always have.
  std::thread([] {}).join();

  // The caller's flags come after these, and so win.
  std::vector<std::string> words{argv[0], "--benchmark_enable_random_interleaving=true",
                                 "--benchmark_repetitions=5", "--benchmark_min_time=0.02"};
  words.insert(words.end(), argv + 1, argv + argc);
  std::vector<char*> pointers;
  pointers.reserve(words.size());
  for (std::string& word : words) pointers.push_back(word.data());
  int count = static_cast<int>(pointers.size());
  benchmark::Initialize(&count, pointers.data());

  std::vector<NamedTrace> traces;
  for (const char* path : std::span(pointers).subspan(1, static_cast<std::size_t>(count) - 1)) {
    const std::string file = std::filesystem::path(path).filename();
    traces.push_back({file.substr(0, file.find('.')), read_trace(path)});
  }
  const std::vector<Peer> peers = load_peers();
  register_trace_suites(traces, peers);
  register_thread_suites(traces, peers);
  register_handle_suites();
  register_pause_suites();
  register_device_suites();
  register_tier_suites();
  register_sleep_suites();

  RatioReporter reporter;
  const std::size_t matched = benchmark::RunSpecifiedBenchmarks(&reporter);
  return matched == 0 || reporter.saw_errors() ? 1 : 0;
}

}  // namespace
}  // namespace berth::bench

/// Usage: berth_benchmarks [--benchmark_...] TRACE...
int main(int argc, char** argv) {
  try {
    return berth::bench::run(argc, argv);
  } catch (const std::exception& error) {
    std::cerr << "berth_benchmarks: " << error.what() << '\n';
    return 2;
  }
}
