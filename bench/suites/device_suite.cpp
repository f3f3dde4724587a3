#include <algorithm>
#include <iostream>

#include <berth/berth.hpp>

#include "bench/suites/drivers.hpp"
#include "bench/suites/suites.hpp"

namespace berth::bench {
namespace {

using BackendPointer = std::shared_ptr<Backend>;

constexpr std::size_t pairs_per_iteration = 100;
constexpr std::size_t moved_block_bytes = 4_MiB;
constexpr std::size_t moved_blocks = 64;

/// An allocator with the driver's stream attached.
struct Bench {
  Bench(const BackendPointer& backend, const std::string& policy)
      : driver(raw_driver_of(*backend)), memory(make_allocator(backend, policy)) {
    memory->attach_stream(stream);
  }

  /// Touched, so that no copy pays for its pages.
  [[nodiscard]] Handle block(std::size_t bytes) const {
    return memory->make_handle(bytes, {.stream = stream, .zeroed = true});
  }

  std::unique_ptr<RawDriver> driver;
  Stream stream = driver->stream();
  std::shared_ptr<AllocatorInterface> memory;
};

void allocate_and_free(benchmark::State& state, const BackendPointer& backend, std::size_t bytes,
                       bool is_berth) {
  const Bench bench(backend, "caching");
  const AllocateOptions options{.stream = bench.stream};
  const auto iterate = [&] {
    for (std::size_t i = 0; i < pairs_per_iteration; ++i)
      is_berth ? bench.memory->deallocate(bench.memory->allocate(bytes, options))
               : bench.driver->free(bench.driver->allocate(bytes));
  };
  iterate();
  for ([[maybe_unused]] auto iteration : state) iterate();
  count_items(state, pairs_per_iteration);
}

/// Frees the oldest of some live blocks and allocates one of another size, so that each is split off and
/// merged.
void churn_on_device(benchmark::State& state, const BackendPointer& backend, bool is_berth) {
  constexpr std::array<std::size_t, 10> sizes{3_MiB,   512,   96_KiB, 12_MiB, 4_KiB,
                                              768_KiB, 3_MiB, 24_KiB, 1_MiB,  256};
  const Bench bench(backend, "caching");
  const AllocateOptions options{.stream = bench.stream};
  std::array<void*, 4> live{};
  const auto release = [&](void* block) {
    is_berth ? bench.memory->deallocate(block) : bench.driver->free(block);
  };
  const auto iterate = [&] {
    for (std::size_t i = 0; i < pairs_per_iteration; ++i) {
      void*& block = live[i % live.size()];
      if (block != nullptr) release(block);
      const std::size_t bytes = sizes[i % sizes.size()];
      block = is_berth ? bench.memory->allocate(bytes, options) : bench.driver->allocate(bytes);
    }
  };
  for (int i = 0; i < 10; ++i) iterate();
  for ([[maybe_unused]] auto iteration : state) iterate();
  count_items(state, pairs_per_iteration);
  for (void* block : live) release(block);
}

/// Every other block is freed, and all the rest move. An item is one of them.
void rebalance_on_device(benchmark::State& state, const BackendPointer& backend) {
  // With room for the scratch space.
  const Bench bench(backend,
                    "compacting:capacity=" + std::to_string((2 * moved_blocks + 1) * moved_block_bytes));
  std::vector<Handle> blocks;
  const auto fragment = [&] {
    blocks.clear();
    for (std::size_t i = 0; i < 2 * moved_blocks; ++i) blocks.push_back(bench.block(moved_block_bytes));
    std::ranges::sort(blocks, {},
                      [&](const Handle& block) { return block.pin(bench.stream).region().offset; });
    for (std::size_t i = 0; i < blocks.size(); i += 2) blocks[i].reset();
    bench.driver->finish();
  };
  const auto move_all = [&] {
    if (bench.memory->rebalance({.stream = bench.stream}).moved_blocks != moved_blocks)
      state.SkipWithError("not every block moved");
    bench.driver->finish();
  };
  fragment();
  move_all();  // The first may compile a kernel.
  for ([[maybe_unused]] auto iteration : state) {
    state.PauseTiming();
    fragment();
    state.ResumeTiming();
    move_all();
  }
  count_items(state, moved_blocks);
}

/// The same bytes in one copy.
void copy_at_once(benchmark::State& state, const BackendPointer& backend) {
  const Bench bench(backend, "direct");
  const Pin to = bench.block(moved_blocks * moved_block_bytes).pin(bench.stream);
  const Pin from = bench.block(to.size()).pin(bench.stream);
  const auto iterate = [&] {
    bench.driver->copy(to.get(), from.get(), to.size());
    bench.driver->finish();
  };
  iterate();
  for ([[maybe_unused]] auto iteration : state) iterate();
  count_items(state, moved_blocks);
}

enum class Direction : std::uint8_t { to_device, to_host, within };

/// One copy, and the wait for it. Both contenders use the same kinds of memory.
void copy_and_wait(benchmark::State& state, const BackendPointer& backend, Direction direction,
                   std::size_t bytes, bool is_berth) {
  const Bench bench(backend, "direct");
  const Pin first = bench.block(bytes).pin(bench.stream);
  const Pin second = bench.block(bytes).pin(bench.stream);
  std::vector<float> host(bytes / sizeof(float), 1);
  const auto by_berth = [&] {
    if (direction == Direction::to_device) return copy<float, float>(first, host, host.size(), bench.stream);
    if (direction == Direction::to_host) return copy<float, float>(host, first, host.size(), bench.stream);
    return copy<float, float>(second, first, host.size(), bench.stream);
  };
  const auto iterate = [&] {
    if (is_berth) return by_berth().wait();
    if (direction == Direction::to_device) bench.driver->upload(first.get(), host.data(), bytes);
    if (direction == Direction::to_host) bench.driver->download(host.data(), first.get(), bytes);
    if (direction == Direction::within) bench.driver->copy(second.get(), first.get(), bytes);
    bench.driver->finish();
  };
  iterate();
  for ([[maybe_unused]] auto iteration : state) iterate();
  count_items(state, 1);
}

void register_for(const std::string& name, const BackendPointer& backend) {
  const std::array<std::pair<std::string, Direction>, 3> directions{
      {{"to_device", Direction::to_device}, {"to_host", Direction::to_host}, {"within", Direction::within}}};
  const auto add_both = [&](const std::string& suite_and_case, auto function, auto... arguments) {
    add_benchmark(name + suite_and_case + "/berth", function, backend, arguments..., true);
    add_benchmark(name + suite_and_case + "/driver", function, backend, arguments..., false);
  };
  add_both("_alloc/mixed", churn_on_device);
  for (const std::size_t bytes : {4_KiB, 1_MiB, 64_MiB}) {
    const std::string size =
        bytes < 1_MiB ? std::to_string(bytes / 1_KiB) + "KiB" : std::to_string(bytes / 1_MiB) + "MiB";
    add_both("_alloc/" + size, allocate_and_free, bytes);
    const std::string suite = bytes < 1_MiB ? "_small_copy/" : "_copy/";
    for (const auto& [way, direction] : directions)
      add_both((suite + way).append("_" + size), copy_and_wait, direction, bytes);
  }
  add_benchmark(name + "_move/4MiB/berth", rebalance_on_device, backend)->Iterations(3);
  add_benchmark(name + "_move/4MiB/driver", copy_at_once, backend)->Iterations(3);
}

}  // namespace

void register_device_suites() {
  for (const BackendInfo& info : default_registry().backends()) {
    if (std::ranges::count(device_backends, info.name) == 0) continue;
    try {
      const BackendPointer backend = make_backend(info.name);
      for (const DeviceInfo& device : info.devices()) {
        if (make_backend(device.spec)->reach(*backend).streams)
          std::cout << info.name << " runs on: " << device.description << '\n';
      }
      register_for(info.name, backend);
    } catch (const Error& error) {
      std::cout << info.name << " is left out: " << error.what() << '\n';
    }
  }
}

}  // namespace berth::bench
