#include "policies/support/growth.hpp"

#include <algorithm>
#include <utility>

#include <berth/error.hpp>

namespace berth::detail {
namespace {

/// A space grows by this share of its size, so what it holds beyond its need stays in proportion.
constexpr std::size_t growth_share = 8;
/// The share of a new segment that may be too short for another block of the size that it is made for.
constexpr std::size_t most_left_over = 4;
/// This much of a capacity is left to smaller blocks, where a large one needs none of it.
constexpr std::size_t spared_share = 64;

}  // namespace

std::optional<Placement> Growth::grow(Space& space, const Request& request) {
  if (request.size > source_.room()) return std::nullopt;
  const std::size_t alignment = std::max(request.alignment, source_.segment_alignment());
  const std::size_t room = std::max(request.size, align_down(source_.room(), source_.alignment()));
  std::size_t generous = std::min(preferred_size(space, request.size), room);
  const bool would_take_the_last =
      source_.capacity() != unlimited && room - generous < source_.capacity() / spared_share;
  if (would_take_the_last && request.size >= granule) generous = request.size;
  std::optional<Segment> segment = source_.acquire(generous, alignment);
  if (!segment && generous != request.size) segment = source_.acquire(request.size, alignment);
  if (!segment) return std::nullopt;
  space.add_segment(*segment, source_);
  return space.place(request);
}

std::size_t Growth::preferred_size(const Space& space, std::size_t block_size) noexcept {
  // Tensors come in runs of one size, so a whole number of them leaves the least over.
  const std::size_t shared = std::min(space.total_bytes() / growth_share, largest_shared);
  std::size_t bytes = std::max<std::size_t>(std::max(shared, granule) / block_size, 1) * block_size;
  // A size just over the granule would leave half of a small segment unusable by its like.
  while (align_up(bytes, granule) - bytes > bytes / most_left_over) bytes += block_size;
  return align_up(bytes, granule);
}

void Growth::limit_idle(std::size_t bytes) {
  std::size_t free = 0;
  for (const Space& space : spaces_) free += space.free_bytes();
  if (free <= bytes) return;
  if (const std::size_t idle = idle_bytes(); idle > bytes) release_idle(idle - bytes);
}

void Growth::limit_idle_by_peak() {
  std::size_t peak = 0;
  for (const Space& space : spaces_) peak += align_up(space.peak_used_bytes(), granule);
  limit_idle(2 * peak);
}

template <class Visitor>
void Growth::for_each_idle(Visitor visit) const {
  for (const Space& space : spaces_) {
    space.for_each_segment([&](const Segment& segment, const Range& wall) {
      if (wall.after().kind == Range::Kind::hole && Space::spans_its_segment(wall.after())) visit(segment);
    });
  }
}

std::size_t Growth::idle_bytes() const noexcept {
  std::size_t bytes = 0;
  for_each_idle([&](const Segment& segment) { bytes += segment.size; });
  return bytes;
}

void Growth::release_idle(std::size_t bytes) {
  std::vector<Segment> idle;
  for_each_idle([&](const Segment& segment) { idle.push_back(segment); });
  std::ranges::sort(idle, {}, [](const Segment& segment) { return std::pair(segment.size, segment.id); });
  while (bytes != 0 && !idle.empty()) {
    // The smallest segment that is enough, or failing that the largest.
    const auto chosen = std::partition_point(idle.begin(), idle.end() - 1,
                                             [&](const Segment& segment) { return segment.size < bytes; });
    const Segment segment = *chosen;
    idle.erase(chosen);
    bytes -= std::min(bytes, segment.size);
    for (Space& space : spaces_) {
      if (space.has_segment(segment.id)) space.remove_segment(segment.id);
    }
    source_.release(segment.id);
  }
}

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
