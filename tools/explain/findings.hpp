#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include <berth/registry.hpp>

#include "tools/explain/breakdown.hpp"
#include "tools/explain/leaks.hpp"
#include "tools/explain/shortfall.hpp"

namespace berth::bench {

/// One thing to say of a program, in words.
struct Finding {
  std::string_view kind;  ///< "leak", "waiting", "split" or "peak".
  std::string title;
  std::vector<std::string> lines;
};

/// What a trace says of its program, whatever allocator that gets.
struct Findings {
  std::vector<Lifetime> blocks;
  std::vector<Category> categories;  ///< By block.
  Breakdown breakdown;
  std::size_t steps = 0;  ///< Of the main loop.
  std::vector<Leak> leaks;
  std::size_t waiting_bytes = 0;    ///< The most that only wait for a stream while the peak is live.
  std::vector<Splitter> splitters;  ///< Just before the run last had to reserve more.
  std::vector<Finding> ranked;      ///< What matters most comes first.
};

[[nodiscard]] Findings findings_of(const Trace& trace, const Registry& registry);

}  // namespace berth::bench
