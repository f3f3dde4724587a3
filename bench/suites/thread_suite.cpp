#include <algorithm>
#include <atomic>
#include <barrier>
#include <chrono>
#include <functional>
#include <numeric>
#include <random>
#include <thread>

#include "bench/suites/clients.hpp"

namespace berth::bench {
namespace {

/// Long enough that starting the threads, and their first touch of any cache, does not count.
constexpr std::chrono::milliseconds usual_round{50};
/// Each of many threads gets some of the system's time slices in this.
constexpr std::chrono::milliseconds crowded_round{2000};
constexpr std::size_t crowd = 32;

struct Workload {
  std::string name;
  std::vector<Event> events;
  std::size_t slots;
  std::size_t peak_bytes;
};

Workload workload_of(const NamedTrace& named) {
  return {named.name, closed_loop(named.trace), named.trace.slots, named.trace.peak_live_bytes};
}

/// Replaces blocks of up to 4 KiB at random.
Workload small_blocks(std::uint32_t live) {
  constexpr std::size_t largest = 4_KiB;
  Trace trace;
  trace.slots = live;
  std::mt19937 random(live);
  const auto add = [&](std::uint32_t slot, Event::Op op) {
    trace.events.push_back({1 + random() % largest, slot, 0, op});
  };
  for (std::uint32_t slot = 0; slot < live; ++slot) add(slot, Event::Op::allocate);
  for (std::uint32_t turn = 0; turn < 10'000 + 2 * live; ++turn) {
    const auto slot = static_cast<std::uint32_t>(random() % live);
    add(slot, Event::Op::free);
    add(slot, Event::Op::allocate);
  }
  return {"small-" + std::to_string(live), closed_loop(trace), live, live * largest};
}

/// Each thread plays the workload at least once, and again until the round is over. Returns each one's
/// passes.
template <class Client>
std::vector<std::size_t> play_round(const Client& client, const Workload& workload, std::size_t threads,
                                    std::chrono::milliseconds length) {
  // Threads that have begun can keep the last from being made for most of a round.
  std::chrono::steady_clock::time_point deadline;
  std::barrier start(static_cast<std::ptrdiff_t>(threads),
                     [&]() noexcept { deadline = std::chrono::steady_clock::now() + length; });
  std::vector<std::size_t> passes(threads);
  std::vector<std::jthread> players;
  players.reserve(threads);
  for (std::size_t& own : passes) {
    players.emplace_back([&] {
      std::vector<typename Client::Block> blocks(workload.slots);
      start.arrive_and_wait();
      do {
        play(client, workload.events, blocks);
        ++own;
      } while (std::chrono::steady_clock::now() < deadline);
    });
  }
  players.clear();
  return passes;
}

std::size_t sum_of(const std::vector<std::size_t>& counts) {
  return std::reduce(counts.begin(), counts.end());
}

template <class Client>
void measure_threads(benchmark::State& state, const Client& client, const Workload& workload,
                     std::size_t threads) {
  play_round(client, workload, threads, usual_round);
  std::size_t passes = 0;
  for ([[maybe_unused]] auto iteration : state)
    passes += sum_of(play_round(client, workload, threads, usual_round));
  state.SetItemsProcessed(static_cast<std::int64_t>(passes * workload.events.size()));
}

/// The work of the thread that did least, over the mean.
template <class Client>
void measure_share(benchmark::State& state, const Client& client, const Workload& workload) {
  for ([[maybe_unused]] auto iteration : state) {
    const std::vector<std::size_t> passes = play_round(client, workload, crowd, crowded_round);
    state.counters[figure_counter] =
        static_cast<double>(std::ranges::min(passes) * crowd) / static_cast<double>(sum_of(passes));
  }
}

/// One thread makes batches of blocks, and another frees them.
template <class Client>
void measure_handoff(benchmark::State& state, const Client& client, std::size_t bytes) {
  constexpr std::size_t batch_size = 256;
  constexpr std::size_t batches = 2000;
  std::array<std::array<typename Client::Block, batch_size>, 8> ring{};
  const auto hand_off = [&] {
    alignas(128) std::atomic<std::size_t> made{0};
    alignas(128) std::atomic<std::size_t> freed{0};
    const std::jthread consumer([&] {
      for (; freed != batches; ++freed) {
        while (made == freed) std::this_thread::yield();
        for (auto& block : ring.at(freed % ring.size())) client.free(block, bytes);
      }
    });
    for (; made != batches; ++made) {
      while (made - freed == ring.size()) std::this_thread::yield();
      for (auto& block : ring.at(made % ring.size())) client.allocate(block, bytes);
    }
  };
  hand_off();
  for ([[maybe_unused]] auto iteration : state) hand_off();
  count_items(state, 2 * batches * batch_size);
}

/// Registers `measure(state, client)` for each pooling policy, one that is guarded, and each peer.
template <class Measure>
void register_contenders(const std::string& folder, const std::vector<Peer>& peers, std::size_t peak_bytes,
                         Measure measure) {
  const std::string prefix = folder + "/";
  std::vector<std::string> policies(pooling_policies.begin(), pooling_policies.end());
  policies.insert(policies.end(), {"guarded-arena", "paged:peak_slack=1MiB"});
  for (const std::string& policy : policies)
    add_benchmark(prefix + policy, [=](benchmark::State& state) {
      measure(state, RawClient{make_ample(policy, peak_bytes)});
    });
  for (const Peer& peer : peers)
    add_benchmark(prefix + peer.name, [=](benchmark::State& state) { measure(state, PeerClient{peer}); });
}

void register_workload(const std::shared_ptr<const Workload>& workload, const std::vector<Peer>& peers) {
  for (const std::size_t threads : {1U, 2U, 8U}) {
    register_contenders("threads" + std::to_string(threads) + "/" + workload->name, peers,
                        threads * workload->peak_bytes, [=](benchmark::State& state, const auto& client) {
                          measure_threads(state, client, *workload, threads);
                        });
  }
}

}  // namespace

void register_thread_suites(const std::vector<NamedTrace>& traces, const std::vector<Peer>& peers) {
  std::vector<std::shared_ptr<const Workload>> workloads;
  for (const std::uint32_t live : {16U, 1000U, 50'000U})
    workloads.push_back(std::make_shared<Workload>(small_blocks(live)));
  for (const NamedTrace& named : traces) {
    // A recording of a device is no model for the threads of a host program.
    if (!named.trace.device) workloads.push_back(std::make_shared<Workload>(workload_of(named)));
  }
  for (const auto& workload : workloads) register_workload(workload, peers);
  for (const auto& workload : {workloads[1], workloads.back()}) {
    register_contenders(
        "least_share/" + workload->name, peers, crowd * workload->peak_bytes,
        [=](benchmark::State& state, const auto& client) { measure_share(state, client, *workload); });
  }
  for (const std::size_t bytes : {std::size_t{256}, 256_KiB}) {
    register_contenders(
        "handoff/" + std::to_string(bytes), peers, 2048 * bytes,
        [=](benchmark::State& state, const auto& client) { measure_handoff(state, client, bytes); });
  }
}

}  // namespace berth::bench
