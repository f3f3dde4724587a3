#include <fcntl.h>
#include <unistd.h>

#include <cstring>
#include <functional>
#include <numeric>
#include <random>

#include <berth/berth.hpp>

#include "backends/tiers/codecs.hpp"
#include "bench/suites/suites.hpp"

namespace berth::bench {
namespace {

constexpr std::size_t spilled_bytes = 64_MiB;
constexpr const char* spill_folder = "/var/tmp";

/// Activations after a ReLU, of which half are zero; or random bytes.
const std::vector<float>& tensor(bool is_random) {
  const auto make = [](bool noise) {
    std::mt19937 random(spilled_bytes);
    std::normal_distribution<float> normal;
    std::vector<float> values(spilled_bytes / sizeof(float));
    for (float& value : values)
      value =
          noise ? std::bit_cast<float>(static_cast<std::uint32_t>(random())) : std::max(normal(random), 0.0F);
    return values;
  };
  static const std::array both{make(false), make(true)};
  return both.at(is_random ? 1 : 0);
}

struct TierCase {
  std::string backend;
  std::string tier;
  bool is_random = false;
};

struct RoundTrip {
  std::function<void()> out;
  std::function<void()> in;
};

/// An item is one mebibyte.
void time_one_way(benchmark::State& state, RoundTrip (*way)(const TierCase&), const TierCase& test,
                  bool is_out) {
  const RoundTrip trip = way(test);
  trip.out();
  trip.in();
  for ([[maybe_unused]] auto iteration : state) {
    if (!is_out) state.PauseTiming();
    trip.out();
    is_out ? state.PauseTiming() : state.ResumeTiming();
    trip.in();
    if (is_out) state.ResumeTiming();
  }
  count_items(state, spilled_bytes / 1_MiB);
}

RoundTrip through_berth(const TierCase& test) {
  const auto memory =
      make_allocator(test.backend, "tiered:capacity=72MiB,tiers=" + test.tier + ",dir=" + spill_folder);
  // It keeps the capacity from going back to the backend between the two ways.
  const auto anchor = std::make_shared<Pin>(memory->make_handle(1).pin());
  const auto block = std::make_shared<Handle>(memory->make_handle(spilled_bytes));
  memory->backend()->write({**block}, tensor(test.is_random).data(), spilled_bytes, {});
  return {[=] {
            memory->rebalance({.free_bytes = spilled_bytes});
            memory->backend()->synchronize({});
          },
          [block, anchor] { block->pin().reset(); }};
}

RoundTrip by_plain_copy(const std::shared_ptr<AllocatorInterface>& memory,
                        const std::shared_ptr<Handle>& block) {
  const std::shared_ptr<Backend> staging = memory->backend()->make_staging_backend();
  const auto other = make_allocator(staging != nullptr ? staging : make_backend("host"), "direct");
  const auto kept = std::make_shared<Handle>(other->make_handle(spilled_bytes));
  const auto copy_to = [=](bool is_out) {
    Backend& device = *memory->backend();
    is_out ? device.copy_between(*other->backend(), {**kept}, device, {**block}, spilled_bytes, {})
           : device.copy_between(device, {**block}, *other->backend(), {**kept}, spilled_bytes, {});
    device.synchronize({});
  };
  return {[=] { copy_to(true); }, [=] { copy_to(false); }};
}

RoundTrip by_plain_file(const std::shared_ptr<Handle>& block) {
  const int descriptor = open(spill_folder, O_TMPFILE | O_RDWR, S_IRUSR | S_IWUSR);
  if (descriptor < 0) throw std::runtime_error(std::string("cannot make a file in ") + spill_folder);
  const std::shared_ptr<std::FILE> file(fdopen(descriptor, "r+"), std::fclose);
  const auto whole = [=](auto call) {
    if (call(fileno(file.get()), **block, spilled_bytes, 0) != spilled_bytes)
      throw std::runtime_error("the file failed");
  };
  return {[=] { whole(pwrite); }, [=] { whole(pread); }};
}

RoundTrip by_plain_codec(const std::shared_ptr<detail::Codec>& codec, const std::shared_ptr<Handle>& block) {
  constexpr std::size_t piece = detail::Codec::piece_bytes;
  const auto packed = std::make_shared<std::vector<std::byte>>(2 * spilled_bytes);
  const auto sizes = std::make_shared<std::vector<std::size_t>>(spilled_bytes / piece);
  const auto each_piece = [=](bool is_out) {
    std::span<std::byte> rest(*packed);
    for (std::size_t i = 0; i < sizes->size(); ++i) {
      const std::span plain(static_cast<std::byte*>(**block) + i * piece, piece);
      if (is_out) (*sizes)[i] = codec->compress(rest.first(2 * piece), plain);
      if (!is_out && !codec->decompress(plain, rest.first((*sizes)[i])))
        throw std::runtime_error("the codec failed");
      rest = rest.subspan((*sizes)[i]);
    }
  };
  return {[=] { each_piece(true); }, [=] { each_piece(false); }};
}

RoundTrip by_hand(const TierCase& test) {
  const auto memory = make_allocator(test.backend, "direct");
  const auto block = std::make_shared<Handle>(memory->make_handle(spilled_bytes));
  memory->backend()->write({**block}, tensor(test.is_random).data(), spilled_bytes, {});
  if (test.tier == "pinned") return by_plain_copy(memory, block);
  if (test.tier == "file") return by_plain_file(block);
  return by_plain_codec(test.tier == "lz4" ? detail::make_lz4() : detail::make_zstd(), block);
}

/// Twenty passes from cold, over layers that add up to 1.25 times the capacity. No rule, even one that knows
/// the future, can restore less than the excess in each pass, or spill less than that once, or each time if
/// it is written.
void loop_over_layers(benchmark::State& state, const std::vector<std::size_t>& sizes, Access access) {
  constexpr std::size_t layers = 20;
  constexpr std::size_t passes = 20;
  const std::size_t total = layers * std::accumulate(sizes.begin(), sizes.end(), std::size_t{0});
  const std::size_t excess = total / 5;
  for ([[maybe_unused]] auto iteration : state) {
    const auto memory = make_allocator("sim", "tiered:capacity=" + std::to_string(total - excess));
    std::vector<Handle> weights(layers * sizes.size());
    for (std::size_t i = 0; i < weights.size(); ++i)
      weights[i] = memory->make_handle(sizes[i % sizes.size()]);
    for (std::size_t i = 0; i < passes * weights.size(); ++i) weights[i % weights.size()].pin(access).reset();
    const Stats stats = memory->stats();
    const std::size_t least = excess * (passes + 1 + (access == Access::read ? 0 : passes - 1));
    state.counters[figure_counter] =
        static_cast<double>(stats.spilled_bytes + stats.restored_bytes) / static_cast<double>(least);
  }
}

void measure_shrinking(benchmark::State& state, const std::string& tier,
                       const std::function<float(float)>& from_normal) {
  const auto memory = make_allocator("host", "tiered:tiers=" + tier);
  const Handle block = memory->make_handle(4_MiB);
  std::mt19937 random(block.size());
  std::normal_distribution<float> normal;
  std::generate_n(static_cast<float*>(*block), block.size() / sizeof(float),
                  [&] { return from_normal(normal(random)); });
  for ([[maybe_unused]] auto iteration : state) memory->rebalance({.free_bytes = unlimited});
  state.counters[figure_counter] =
      static_cast<double>(memory->snapshot().tiers[0].peak_bytes) / static_cast<double>(block.size());
}

std::vector<TierCase> tier_cases() {
  std::vector<TierCase> cases{{"host", "pinned"},    {"host", "file"}, {"host", "lz4"},
                              {"host", "lz4", true}, {"host", "zstd"}, {"host", "zstd", true}};
  for (const std::string_view device : device_backends) {
    try {
      static_cast<void>(make_backend(device));
      cases.push_back({std::string(device), "pinned"});
    } catch (const Error&) {
      // The device suites say why it is missing.
    }
  }
  return cases;
}

}  // namespace

void register_tier_suites() {
  for (const TierCase& test : tier_cases()) {
    for (const bool is_out : {true, false}) {
      const std::string name = std::string(is_out ? "spill/" : "restore/") + test.backend + " to " +
                               test.tier + (test.is_random ? ", random" : "");
      add_benchmark(name + "/berth", time_one_way, through_berth, test, is_out);
      add_benchmark(name + "/plain", time_one_way, by_hand, test, is_out);
    }
  }
  for (const Access access : {Access::read, Access::read_write}) {
    const std::string use =
        std::string(access == Access::read ? "read" : "written") + "/transfers over the least possible";
    add_benchmark("loop/one size, " + use, loop_over_layers, std::vector{16_MiB}, access);
    add_benchmark("loop/a transformer's sizes, " + use, loop_over_layers,
                  std::vector{4_KiB, 12_MiB, 12_KiB, 4_MiB, 4_KiB, 16_MiB, 16_KiB, 16_MiB}, access);
  }
  for (const std::string tier : {"lz4", "zstd"}) {
    const auto add = [&](const char* data, float (*from_normal)(float)) {
      add_benchmark("shrink/" + tier + ", " + data + "/peak in the tier over the size", measure_shrinking,
                    tier, from_normal)
          ->Iterations(1);
    };
    add("weights", [](float value) { return value / 50; });
    add("after a ReLU", [](float value) { return std::max(value, 0.0F); });
  }
}

}  // namespace berth::bench
