#pragma once

#include <string>

#include <berth/placement.hpp>

#include "policies/planned/script.hpp"

namespace berth::detail {

/// Reads what `berth plan` writes. A place that the source could never give is left out.
/// Throws `Error` with `file_failure`, or `invalid_spec` if it is no plan or none for this backend.
[[nodiscard]] Script read_plan_file(const std::string& path, const SegmentSource& source);

}  // namespace berth::detail
