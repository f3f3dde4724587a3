#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "tools/explain/categories.hpp"

namespace berth::bench {

/// A stretch of a run that goes in steps.
struct Loop {
  std::size_t steps = 0;
  /// An event at the same point of each step, with the first step's work before all of them.
  std::vector<std::size_t> boundaries;
  std::size_t end = 0;     ///< The event after it.
  bool is_stated = false;  ///< By marks or by an optimizer. Otherwise it was found in the stacks.
};

/// The run's main loop, and then those that follow it.
[[nodiscard]] std::vector<Loop> loops_of(const Trace& trace, std::span<const Lifetime> blocks,
                                         std::span<const Category> categories, std::span<const Phase> phases);

}  // namespace berth::bench
