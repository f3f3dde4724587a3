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

inline constexpr std::array<const char*, 4> pooling_policies{"caching", "arena", "compacting", "paged"};

inline constexpr std::array<std::string_view, 2> device_backends{"opencl", "cuda"};

struct NamedTrace {
  std::string name;
  Trace trace;
};

/// The suites `raw`, `handle`, `c_raw`, `c_handle`, `plugin`, `guarded` and `guarded_plugin`. The arguments
/// must outlive the run.
void register_trace_suites(const std::vector<NamedTrace>& traces, const std::vector<Peer>& peers);
/// The suites `threads1`, `threads2`, `threads8`, `least_share` and `handoff`. Call it after that.
void register_thread_suites(const std::vector<NamedTrace>& traces, const std::vector<Peer>& peers);
/// The suites `pin`, `idle_pin`, `copy`, `churn` and `rebalance`.
void register_handle_suites();
/// The suites `pause`, `bytes_per_block` and `live_and_reserved_bytes`.
void register_pause_suites();
/// For each of `device_backends` that is here, the suites `NAME_alloc`, `NAME_move`, `NAME_copy` and
/// `NAME_small_copy`. It prints which device that is.
void register_device_suites();
/// The suites `spill`, `restore`, `loop` and `shrink`.
void register_tier_suites();
/// The suites `sleep` and `wake`.
void register_sleep_suites();

/// A benchmark that measures something else than time sets this counter.
inline constexpr const char* figure_counter = "figure";
/// One that times single calls sets these, in microseconds.
inline constexpr std::array pause_counters{"worst", "99.9%", "mean"};

inline void count_items(benchmark::State& state, std::size_t items_per_iteration) {
  state.SetItemsProcessed(state.iterations() * static_cast<std::int64_t>(items_per_iteration));
}

/// Registers `function(state, arguments...)`, to be timed by the wall clock.
template <class Function, class... Arguments>
benchmark::internal::Benchmark* add_benchmark(const std::string& name, Function function,
                                              Arguments... arguments) {
  return benchmark::RegisterBenchmark(name.c_str(), function, arguments...)->UseRealTime();
}

}  // namespace berth::bench
