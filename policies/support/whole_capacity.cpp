#include "policies/support/whole_capacity.hpp"

#include <berth/error.hpp>

namespace berth::detail {

std::vector<Segment> acquire_whole_capacity(SegmentSource& source) {
  std::vector<Segment> segments;
  for (std::size_t taken = 0; taken < source.capacity(); taken += segments.back().size) {
    const std::size_t left = source.capacity() - taken;
    const std::size_t bytes = left <= source.room() ? left : align_down(source.room(), source.alignment());
    const std::optional<Segment> segment = source.acquire(bytes);
    if (!segment) {
      throw OutOfMemory(
          "out of memory: this policy takes its whole capacity of " + format_size(source.capacity()) +
              " up front, and the backend does not have it. Lower the capacity, or use 'caching'.",
          {.requested_bytes = source.capacity()});
    }
    segments.push_back(*segment);
  }
  return segments;
}

}  // namespace berth::detail
