#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "tools/explain/loops.hpp"

namespace berth::bench {

/// A line whose blocks pile up from step to step, and still do at the end of their loop.
struct Leak {
  StackId stack = 0;  ///< Of the line's stacks, the one that keeps the most.
  Category category = Category::other;
  std::size_t bytes_per_step = 0;
  std::size_t steps = 0;  ///< Of its loop.
  // What it has gained by the last step.
  std::size_t bytes = 0;
  std::size_t blocks = 0;  ///< 0 if a block is replaced by a larger one at each step.
};

/// The largest first.
[[nodiscard]] std::vector<Leak> leaks_of(const Trace& trace, std::span<const Lifetime> blocks,
                                         std::span<const Category> categories, std::span<const Phase> phases,
                                         std::span<const Loop> loops);

}  // namespace berth::bench
