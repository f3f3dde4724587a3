#pragma once

#include <span>

#include <berth/plan.hpp>

namespace berth::detail {

/// What a walk through time finds, with none of the solver's own code.
struct PlanFacts {
  std::size_t peak_live_bytes = 0;
  std::size_t height = 0;
  bool is_sound = true;  ///< Each offset is aligned, and no two buffers that are live at once overlap.
};

/// O(n log n).
[[nodiscard]] PlanFacts check_plan(std::span<const PlanBuffer> buffers, std::span<const std::size_t> offsets);

}  // namespace berth::detail
