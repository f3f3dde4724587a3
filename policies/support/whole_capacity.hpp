#pragma once

#include <vector>

#include <berth/placement.hpp>

namespace berth::detail {

/// Takes all of the capacity, in as few segments as the backend allows. Throws `OutOfMemory`.
[[nodiscard]] std::vector<Segment> acquire_whole_capacity(SegmentSource& source);

}  // namespace berth::detail
