#pragma once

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

/// Whether Berth can run where the job did, as far as the files tell.
[[nodiscard]] bool has_a_backend(const Summary& summary);

[[nodiscard]] Recommendation recommend(const Summary& summary, const Standing& standing, bool with_capacity);

}  // namespace berth::bench
