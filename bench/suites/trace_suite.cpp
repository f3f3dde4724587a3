#include <unistd.h>

#include <atomic>
#include <chrono>
#include <filesystem>
#include <functional>
#include <memory_resource>
#include <thread>

#include <berth/berth.hpp>
#include <berth/c_allocator.hpp>

#include "bench/plan/planning.hpp"
#include "bench/suites/suites.hpp"

namespace berth::bench {
namespace {

constexpr int warm_up_passes = 3;
/// Long enough that starting the threads, and their first touch of any cache, does not count.
constexpr std::chrono::milliseconds round_of_threads{50};
constexpr std::size_t ample_peaks = 4;

/// The trace's allocations and frees, with a free for each block that it leaves live, so that it can run
/// again and again.
std::vector<Event> closed_loop(const Trace& trace) {
  std::vector<Event> events;
  std::vector<Event> last(trace.slots);
  for (Event event : trace.events) {
    if (event.op > Event::Op::free) continue;
    if (event.op == Event::Op::free) event.bytes = last[event.slot].bytes;  // It may have been resized.
    events.push_back(last[event.slot] = event);
  }
  for (const Event& event : last) {
    if (event.op == Event::Op::allocate)
      events.push_back({event.bytes, event.slot, event.stream, Event::Op::free});
  }
  return events;
}

struct PeerClient {
  using Block = void*;
  Peer peer;

  void allocate(Block& block, std::size_t bytes) const {
    block = peer.allocate(bytes);
    if (block == nullptr && bytes != 0) throw std::bad_alloc();
  }
  void free(Block& block, std::size_t /*bytes*/) const { peer.free(block); }
};

struct PmrClient {
  using Block = void*;
  std::shared_ptr<std::pmr::memory_resource> pool = std::make_shared<std::pmr::synchronized_pool_resource>();

  void allocate(Block& block, std::size_t bytes) const { block = pool->allocate(bytes); }
  void free(Block& block, std::size_t bytes) const { pool->deallocate(block, bytes); }
};

struct RawClient {
  using Block = void*;
  std::shared_ptr<AllocatorInterface> memory;

  void allocate(Block& block, std::size_t bytes) const { block = memory->allocate(bytes); }
  void free(Block& block, std::size_t /*bytes*/) const { memory->deallocate(block); }
};

struct HandleClient {
  using Block = Handle;
  std::shared_ptr<AllocatorInterface> memory;

  void allocate(Block& block, std::size_t bytes) const { block = memory->make_handle(bytes); }
  static void free(Block& block, std::size_t /*bytes*/) { block.reset(); }
};

struct CClient {
  explicit CClient(std::shared_ptr<AllocatorInterface> allocator)
      : memory(to_c(std::move(allocator)), berth_allocator_release) {}

  static void require(berth_status status) {
    if (status != BERTH_OK) throw std::runtime_error(berth_last_error());
  }

  std::shared_ptr<berth_allocator> memory;
};

struct CRawClient : CClient {
  using Block = void*;
  using CClient::CClient;

  void allocate(Block& block, std::size_t bytes) const {
    require(berth_allocate(memory.get(), bytes, nullptr, &block));
  }
  void free(Block& block, std::size_t /*bytes*/) const { berth_deallocate(memory.get(), block); }
};

struct CHandleClient : CClient {
  using Block = berth_handle*;
  using CClient::CClient;

  void allocate(Block& block, std::size_t bytes) const {
    require(berth_make_handle(memory.get(), bytes, nullptr, &block));
  }
  static void free(Block& block, std::size_t /*bytes*/) { berth_handle_free(block); }
};

template <class Client>
void play(const Client& client, const std::vector<Event>& events,
          std::vector<typename Client::Block>& blocks) {
  for (const Event& event : events) {
    auto& block = blocks[event.slot];
    event.op == Event::Op::allocate ? client.allocate(block, event.bytes) : client.free(block, event.bytes);
  }
}

/// Each thread plays the trace at least once, and again until the round is over. Returns the passes in all.
template <class Client>
std::size_t play_round(const Client& client, const std::vector<Event>& events, std::size_t slots,
                       std::size_t threads) {
  const auto deadline = std::chrono::steady_clock::now() + round_of_threads;
  std::atomic<std::size_t> passes{0};
  const auto work = [&] {
    std::vector<typename Client::Block> blocks(slots);
    do {
      play(client, events, blocks);
      ++passes;
    } while (std::chrono::steady_clock::now() < deadline);
  };
  std::vector<std::thread> players(threads);
  for (std::thread& player : players) player = std::thread(work);
  for (std::thread& player : players) player.join();
  return passes;
}

template <class Client>
void measure(benchmark::State& state, const Client& client, const Trace& trace, std::size_t threads) {
  const std::vector<Event> events = closed_loop(trace);
  std::vector<typename Client::Block> blocks(trace.slots);
  const auto iterate = [&]() -> std::size_t {
    if (threads > 1) return play_round(client, events, trace.slots, threads);
    play(client, events, blocks);
    return 1;
  };
  for (int pass = 0; pass < (threads == 1 ? warm_up_passes : 1); ++pass) iterate();
  std::size_t passes = 0;
  for ([[maybe_unused]] auto iteration : state) passes += iterate();
  state.SetItemsProcessed(static_cast<std::int64_t>(passes * events.size()));
}

std::shared_ptr<AllocatorInterface> make_ample(const std::string& policy, const Trace& trace,
                                               std::size_t threads) {
  const std::size_t capacity = std::max(ample_peaks * threads * trace.peak_live_bytes, 64_MiB);
  return make_allocator("host", policy + ":capacity=" + std::to_string(capacity));
}

/// With a plan from the same trace. A quick one is as fast to follow as the best.
std::shared_ptr<AllocatorInterface> make_planned(const Trace& trace) {
  const StaticInstance instance = instance_of(trace, 64);
  const std::string path =
      std::filesystem::temp_directory_path() / ("berth-plan-" + std::to_string(getpid()) + ".csv");
  OutputFile file(path);
  write_plan(instance, make_plan(instance.buffers, {.time_limit = {}}), file);
  file.commit();
  std::shared_ptr<AllocatorInterface> memory = make_allocator("host", "planned:plan=" + path);
  std::filesystem::remove(path);
  return memory;
}

/// Each pooling policy, whose name is given `prefix`.
template <class Client>
void register_way_in(const std::string& suite, const NamedTrace& named, const std::string& prefix = "",
                     std::size_t threads = 1) {
  const std::string folder = suite + "/" + named.name + "/";
  for (const std::string policy : pooling_policies) {
    add_benchmark(folder + policy, [=, &trace = named.trace](benchmark::State& state) {
      measure(state, Client{make_ample(prefix + policy, trace, threads)}, trace, threads);
    });
  }
}

void register_raw_suite(const std::string& suite, const NamedTrace& named, const std::vector<Peer>& peers,
                        std::size_t threads) {
  register_way_in<RawClient>(suite, named, "", threads);
  const std::string prefix = suite + "/" + named.name + "/";
  for (const Peer& peer : peers)
    add_benchmark(prefix + peer.name, measure<PeerClient>, PeerClient{peer}, std::cref(named.trace), threads);
  add_benchmark(prefix + "pmr",
                [&, threads](benchmark::State& state) { measure(state, PmrClient{}, named.trace, threads); });
}

/// The policies again: from a plugin, and with each place checked as an untrusted policy's is.
void register_policy_twins() {
  load_plugin(BERTH_BUILTIN_PLUGIN);
  for (PolicyInfo policy : default_registry().policies()) {
    policy.name = "guarded-" + policy.name;
    policy.trusted = false;
    default_registry().add_policy(std::move(policy));
  }
}

}  // namespace

void register_trace_suites(const std::vector<NamedTrace>& traces, const std::vector<Peer>& peers) {
  if (!traces.empty()) register_policy_twins();
  for (const NamedTrace& named : traces) {
    register_raw_suite("raw", named, peers, 1);
    add_benchmark("raw/" + named.name + "/planned",
                  [&, memory = std::shared_ptr<AllocatorInterface>()](benchmark::State& state) mutable {
                    if (memory == nullptr) memory = make_planned(named.trace);
                    measure(state, RawClient{memory}, named.trace, 1);
                  });
    register_way_in<HandleClient>("handle", named);
    add_benchmark("handle/" + named.name + "/tiered", [&](benchmark::State& state) {
      measure(state, HandleClient{make_ample("tiered", named.trace, 1)}, named.trace, 1);
    });
    register_way_in<CRawClient>("c_raw", named);
    register_way_in<CHandleClient>("c_handle", named);
    register_way_in<RawClient>("plugin", named, "plugin-");
    register_way_in<RawClient>("guarded", named, "guarded-");
    register_way_in<RawClient>("guarded_plugin", named, "guarded-plugin-");
    // A recording of a device is no model for the threads of a host program.
    if (named.trace.device) continue;
    register_raw_suite("threads2", named, peers, 2);
    register_raw_suite("threads8", named, peers, 8);
  }
}

}  // namespace berth::bench
