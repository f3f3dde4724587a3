#pragma once

#include <optional>
#include <string>
#include <vector>

#include "tools/explain/summary.hpp"

namespace berth::bench {

struct Recommendation {
  std::string policy;  ///< Its label in the comparison.
  std::string spec;
  std::string cost;                ///< A sentence on its moves and remaps.
  std::vector<std::string> lines;  ///< To paste: any one of them will do.
};

struct Advice {
  std::string verdict;
  std::optional<Recommendation> with_raw_pointers{};  ///< None if no change would help, as with the next.
  std::optional<Recommendation> with_handles{};
};

[[nodiscard]] Advice advise(const Summary& summary);

}  // namespace berth::bench
