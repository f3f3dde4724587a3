#include <unistd.h>

#include <filesystem>
#include <functional>

#include "bench/plan/planning.hpp"
#include "bench/suites/clients.hpp"

namespace berth::bench {
namespace {

constexpr int warm_up_passes = 3;

template <class Client>
void measure(benchmark::State& state, const Client& client, const Trace& trace) {
  const std::vector<Event> events = closed_loop(trace);
  std::vector<typename Client::Block> blocks(trace.slots);
  for (int pass = 0; pass < warm_up_passes; ++pass) play(client, events, blocks);
  for ([[maybe_unused]] auto iteration : state) play(client, events, blocks);
  count_items(state, events.size());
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
void register_way_in(const std::string& suite, const NamedTrace& named, const std::string& prefix = "") {
  const std::string folder = suite + "/" + named.name + "/";
  for (const std::string policy : pooling_policies) {
    add_benchmark(folder + policy, [=, &trace = named.trace](benchmark::State& state) {
      measure(state, Client{make_ample(prefix + policy, trace.peak_live_bytes)}, trace);
    });
  }
}

void register_raw_suite(const NamedTrace& named, const std::vector<Peer>& peers) {
  register_way_in<RawClient>("raw", named);
  const std::string prefix = "raw/" + named.name + "/";
  for (const Peer& peer : peers)
    add_benchmark(prefix + peer.name, measure<PeerClient>, PeerClient{peer}, std::cref(named.trace));
  add_benchmark(prefix + "pmr", [&](benchmark::State& state) { measure(state, PmrClient{}, named.trace); });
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
  register_policy_twins();
  for (const NamedTrace& named : traces) {
    register_raw_suite(named, peers);
    add_benchmark("raw/" + named.name + "/planned",
                  [&, memory = std::shared_ptr<AllocatorInterface>()](benchmark::State& state) mutable {
                    if (memory == nullptr) memory = make_planned(named.trace);
                    measure(state, RawClient{memory}, named.trace);
                  });
    register_way_in<HandleClient>("handle", named);
    add_benchmark("handle/" + named.name + "/tiered", [&](benchmark::State& state) {
      measure(state, HandleClient{make_ample("tiered", named.trace.peak_live_bytes)}, named.trace);
    });
    register_way_in<CRawClient>("c_raw", named);
    register_way_in<CHandleClient>("c_handle", named);
    register_way_in<RawClient>("plugin", named, "plugin-");
    register_way_in<RawClient>("guarded", named, "guarded-");
    register_way_in<RawClient>("guarded_plugin", named, "guarded-plugin-");
  }
}

}  // namespace berth::bench
