#pragma once

#include <cstddef>
#include <string>

namespace berth::detail {

/// What the segments know of the named pool that they were taken for.
struct SegmentOwner {
  std::string name;
  bool keeps_pages = false;
  std::size_t reserved_bytes = 0;
  std::size_t peak_reserved_bytes = 0;
};

}  // namespace berth::detail
