#pragma once

#include <algorithm>
#include <random>
#include <utility>
#include <vector>

#include "bench/trace/trace_builder.hpp"

namespace berth::bench {

/// What a synthetic workload works with. It uses whole numbers only, so that every machine agrees.
class Workbench {
 public:
  using Id = std::uint64_t;

  Workbench(std::uint64_t seed, std::size_t steps, std::size_t size)
      : steps_(steps), size_(size), random_(seed) {}

  /// This fraction of the size that was asked for, in whole elements of 4 bytes.
  [[nodiscard]] std::size_t share(std::size_t numerator, std::size_t denominator) const noexcept {
    return std::max<std::size_t>(size_ / 4 * numerator / denominator, 1) * 4;
  }
  /// From `low` to `high`, both included.
  [[nodiscard]] std::size_t pick(std::size_t low, std::size_t high) {
    return low + random_() % (high - low + 1);
  }
  /// The same, with small numbers far more likely.
  [[nodiscard]] std::size_t pick_skewed(std::size_t low, std::size_t high) {
    return pick(low, pick(low, high));
  }

  Id allocate(std::size_t bytes, std::string_view site, std::uint64_t stream = 0) {
    builder.allocate(next_id_, bytes, stream, 0, builder.site(site));
    return next_id_++;
  }
  /// Frees them all, the latest first.
  void free_all(std::vector<Id>& blocks) {
    for (; !blocks.empty(); blocks.pop_back()) builder.free(blocks.back());
  }

  template <class Step>
  void for_each_step(Step run) {
    for (std::size_t step = 0; step < steps_; ++step) {
      run(step);
      builder.add_call(Event::Op::mark);
    }
  }

  TraceBuilder builder;

 private:
  std::size_t steps_;
  std::size_t size_;
  std::mt19937_64 random_;
  Id next_id_ = 0;
};

}  // namespace berth::bench
