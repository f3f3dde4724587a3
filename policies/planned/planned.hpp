#pragma once

#include <berth/registry.hpp>

#include "policies/planned/script.hpp"

namespace berth::detail {

/// Reads the file that the option `plan` names. A policy knows no file formats.
using PlanReader = Script (*)(const std::string& path, const SegmentSource& source);

/// `planned`: serves a repeating workload from offsets that are solved in advance, or learned as it runs.
///
/// Good for inference and training with fixed shapes: it sits near the peak of live bytes, and nothing moves.
/// Bad where shapes vary or threads interleave, since each request that departs from the plan needs memory
/// beside it.
[[nodiscard]] PolicyInfo planned_policy(PlanReader read_plan);

}  // namespace berth::detail
