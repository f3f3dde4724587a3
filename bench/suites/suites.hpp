#pragma once

#include <benchmark/benchmark.h>

#include <array>
#include <cstddef>
#include <string>
#include <vector>

#include "bench/suites/peers.hpp"
#include "bench/trace/trace.hpp"

// A benchmark is named SUITE/CASE/CONTENDER, and reports the time for one item: an event, a pin, a block.

namespace berth::bench {

inline constexpr std::array<const char*, 3> pooling_policies{"caching", "arena", "compacting"};

struct NamedTrace {
  std::string name;
  Trace trace;
};

/// The suites `raw`, `handle`, `threads2` and `threads8`. The arguments must outlive the run.
void register_trace_suites(const std::vector<NamedTrace>& traces, const std::vector<Peer>& peers);
/// The suites `pin`, `copy`, `churn` and `rebalance`.
void register_handle_suites();

/// Registers a benchmark that is timed by the wall clock.
template <class Function>
benchmark::internal::Benchmark* add_benchmark(const std::string& name, Function function) {
  return benchmark::RegisterBenchmark(name.c_str(), function)->UseRealTime();
}

}  // namespace berth::bench
