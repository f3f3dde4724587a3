#pragma once

#include <optional>
#include <string>

#include "tools/explain/recommendation.hpp"

namespace berth::bench {

struct Advice {
  std::string verdict;
  std::optional<Recommendation> with_raw_pointers{};  ///< None if no change would help, as with the next.
  std::optional<Recommendation> with_handles{};
};

[[nodiscard]] Advice advise(const Summary& summary);

}  // namespace berth::bench
