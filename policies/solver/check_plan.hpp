#pragma once

#include <optional>
#include <span>

#include <berth/plan.hpp>

namespace berth::detail {

/// What a walk through time finds, with none of the solver's own code.
struct PlanFacts {
  std::size_t peak_live_bytes = 0;
  std::size_t height = 0;
  /// The first buffer that is not aligned, or that overlaps another while both are live.
  std::optional<std::size_t> misplaced;
};

/// O(n log n).
[[nodiscard]] PlanFacts check_plan(std::span<const PlanBuffer> buffers, std::span<const std::size_t> offsets);

}  // namespace berth::detail
