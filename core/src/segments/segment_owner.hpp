#pragma once

#include <cstddef>
#include <string>

#include "core/internal/runtime_figures.hpp"

namespace berth::detail {

/// What the segments know of the named pool that they were taken for.
struct SegmentOwner {
  std::string name;
  bool keeps_pages = false;
  std::size_t reserved_bytes = 0;
  std::size_t peak_reserved_bytes = 0;
  SizeClasses reserved_for_runtime{};  ///< See `RuntimeLedger`.
};

}  // namespace berth::detail
