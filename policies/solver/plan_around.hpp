#pragma once

#include <optional>
#include <span>

#include <berth/plan.hpp>

namespace berth::detail {

/// For each buffer the offset that it must have, if any. An empty list fixes none.
using FixedOffsets = std::span<const std::optional<std::size_t>>;

/// As `make_plan`. The fixed buffers must be aligned, and must not overlap while they are live.
[[nodiscard]] Plan make_plan_around(std::span<const PlanBuffer> buffers, FixedOffsets fixed,
                                    const PlanOptions& options);

}  // namespace berth::detail
