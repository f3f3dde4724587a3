#include "bench/workloads/workloads.hpp"

#include <algorithm>
#include <array>
#include <deque>
#include <list>

#include <berth/error.hpp>

#include "bench/workloads/workbench.hpp"
#include "core/internal/text.hpp"

namespace berth::bench {
namespace {

using Id = Workbench::Id;

constexpr std::size_t model_layers = 8;

void load_weights(Workbench& bench, std::size_t percent) {
  for (std::size_t matrix = 0; matrix < 4 * model_layers; ++matrix)
    bench.allocate(bench.share(percent, model_layers * 400), "weights");
}

/// Requests of very different lengths come and go. Each step makes their caches longer by copying them.
class Server {
 public:
  explicit Server(Workbench& bench) noexcept : bench_(bench) {}

  void step() {
    const std::size_t prompt = bench_.pick_skewed(16, 4096);
    const std::size_t answer = tokens_per_step * bench_.pick_skewed(2, 128);
    if (promised_tokens_ + prompt + answer <= most_tokens) admit(prompt, answer);
    for (auto request = running_.begin(); request != running_.end();) {
      grow(*request);
      request = request->tokens < request->final_tokens ? std::next(request) : finish(request);
    }
    if (!running_.empty())
      bench_.builder.free(bench_.allocate(bench_.share(running_.size(), 4096), "logits"));
  }

 private:
  struct Sequence {
    std::size_t tokens;
    std::size_t final_tokens;
    std::vector<Id> caches;
  };

  static constexpr std::size_t most_tokens = 32'768;
  static constexpr std::size_t tokens_per_step = 16;

  /// With every token in use, the caches take 65% of the size.
  [[nodiscard]] std::size_t cache_bytes(std::size_t tokens) const noexcept {
    return tokens * bench_.share(65, 100 * most_tokens * model_layers);
  }

  void admit(std::size_t prompt, std::size_t answer) {
    Sequence& request = running_.emplace_back(Sequence{prompt, prompt + answer, {}});
    promised_tokens_ += request.final_tokens;
    for (std::size_t layer = 0; layer < model_layers; ++layer) {
      const Id scores = bench_.allocate(4 * cache_bytes(prompt), "prefill attention");
      request.caches.push_back(bench_.allocate(cache_bytes(prompt), "KV cache"));
      bench_.builder.free(scores);
    }
  }

  void grow(Sequence& request) {
    request.tokens += tokens_per_step;
    for (Id& cache : request.caches)
      bench_.builder.free(std::exchange(cache, bench_.allocate(cache_bytes(request.tokens), "KV cache")));
  }

  std::list<Sequence>::iterator finish(std::list<Sequence>::iterator request) {
    bench_.free_all(request->caches);
    promised_tokens_ -= request->final_tokens;
    return running_.erase(request);
  }

  Workbench& bench_;
  std::list<Sequence> running_;
  std::size_t promised_tokens_ = 0;
};

void run_serving(Workbench& bench) {
  load_weights(bench, 40);
  Server server(bench);
  bench.for_each_step([&](std::size_t /*step*/) { server.step(); });
}

/// Each layer's tokens are shared out unevenly, and anew in each step.
void run_experts(Workbench& bench) {
  load_weights(bench, 40);
  const std::size_t layer_bytes = bench.share(14, 100 * model_layers);
  bench.for_each_step([&](std::size_t /*step*/) {
    std::vector<std::pair<Id, std::size_t>> saved;
    for (std::size_t layer = 0; layer < model_layers; ++layer) {
      std::array<std::size_t, 16> loads{};
      std::size_t total = 0;
      for (std::size_t& load : loads) total += load = bench.pick_skewed(1, 1000);
      saved.emplace_back(bench.allocate(layer_bytes, "layer output"), layer_bytes);
      for (const std::size_t load : loads) {
        const std::size_t bytes = align_up(layer_bytes * load / total + 1, 4);
        const Id routed = bench.allocate(bytes, "routed tokens");
        saved.emplace_back(bench.allocate(3 * bytes, "expert activations"), 3 * bytes);
        bench.builder.free(routed);
      }
    }
    for (; !saved.empty(); saved.pop_back()) {
      const Id gradient = bench.allocate(saved.back().second, "gradient");
      bench.builder.free(saved.back().first);
      bench.builder.free(gradient);
    }
  });
}

/// The stages of a pipeline take turns at a large workspace. Each leaves a small result on its own stream,
/// which the next stage reads, so that its free is deferred.
void run_streams(Workbench& bench) {
  constexpr std::size_t stages = 4;
  load_weights(bench, 40);
  std::deque<Id> results;
  bench.for_each_step([&](std::size_t /*step*/) {
    for (std::uint64_t stage = 0; stage < stages; ++stage) {
      // The first is the largest, so that on one stream the others would fit in its place.
      const std::size_t thousandths = stage == 0 ? 550 : bench.pick(450, 500);
      const Id workspace = bench.allocate(bench.share(thousandths, 1000), "workspace", stage);
      if (!results.empty()) bench.builder.add_block_event(Event::Op::use, results.back(), stage);
      bench.builder.free(workspace);
      results.push_back(bench.allocate(bench.share(bench.pick(5, 10), 1000), "stage result", stage));
      if (results.size() <= stages) continue;
      bench.builder.add_block_event(Event::Op::defer, results[1]);
      bench.builder.free(results.front());
      results.pop_front();
    }
  });
}

/// After Robson's adversary: fill the memory, free every other block, and go on with blocks that are too
/// large for any of the holes.
void run_fragmentation(Workbench& bench) {
  const std::size_t whole = bench.share(1, 1);
  bench.for_each_step([&](std::size_t /*step*/) {
    bench.builder.free(bench.allocate(whole, "one block that a pool then splits"));
    std::vector<std::pair<Id, std::size_t>> kept;
    std::size_t live = 0;
    for (std::size_t bytes = bench.share(bench.pick(100, 125), 200'000); bytes <= whole / 4; bytes *= 2) {
      for (; live + bytes <= whole; live += bytes)
        kept.emplace_back(bench.allocate(bytes, "blocks of " + format_size(bytes)), bytes);
      bool frees = false;
      std::erase_if(kept, [&](const auto& block) {
        frees = !frees;
        if (frees) bench.builder.free(block.first);
        live -= frees ? block.second : 0;
        return frees;
      });
    }
    for (const auto& block : kept) bench.builder.free(block.first);
  });
}

constexpr std::array<Workload, 4> known_workloads{{
    {"serving", "a language model serves requests whose KV caches grow", 200, run_serving},
    {"experts", "a mixture of experts trains, with uneven routing", 20, run_experts},
    {"streams", "a pipeline runs on four streams, with deferred frees", 50, run_streams},
    {"fragmentation", "a worst case for any policy that cannot move blocks", 2, run_fragmentation},
}};

}  // namespace

std::span<const Workload> workloads() noexcept { return known_workloads; }

Trace generate(std::string_view name, const WorkloadOptions& options) {
  const auto* const workload = std::ranges::find(known_workloads, name, &Workload::name);
  if (workload == known_workloads.end()) {
    const std::vector<std::string> names = detail::names_of(known_workloads);
    throw Error(ErrorCode::invalid_argument, "there is no workload " + detail::quote(name) + "." +
                                                 detail::suggestion(name, names) +
                                                 " The workloads are: " + detail::join(names) + ".");
  }
  const std::size_t steps = options.steps.value_or(workload->default_steps);
  if (steps < 1 || steps > 100'000)
    throw Error(ErrorCode::invalid_argument, "--steps must be from 1 to 100000");
  if (options.size < 1_MiB || options.size > 1024_GiB)
    throw Error(ErrorCode::invalid_argument, "--size must be from 1 MiB to 1 TiB");
  Workbench bench(options.seed, steps, options.size);
  workload->run(bench);
  return std::move(bench.builder).finish("Berth CSV");
}

}  // namespace berth::bench
