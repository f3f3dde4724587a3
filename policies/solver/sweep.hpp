#pragma once

#include "policies/solver/problem.hpp"

namespace berth::detail {

/// Plans as an allocator would place: through time, each item into the best-fitting hole. That is O(n log n)
/// whatever the problem, and often a tenth too high. All that is not fixed goes above all that is.
Task plan_by_sweep(Pace& pace, const PlanProblem& problem, std::vector<std::size_t>& offsets);

}  // namespace berth::detail
