#include "policies/support/growth.hpp"

#include <algorithm>
#include <numeric>

namespace berth::detail {

std::optional<Placement> Growth::grow(Space& space, const Request& request) {
  if (request.size > source_.room()) return std::nullopt;
  const std::size_t alignment = std::max(request.alignment, source_.segment_alignment());
  const std::size_t room = std::max(request.size, align_down(source_.room(), source_.alignment()));
  const std::size_t generous = std::min(align_up(request.size, granule), room);
  std::optional<Segment> segment = source_.acquire(generous, alignment);
  if (!segment && generous != request.size) segment = source_.acquire(request.size, alignment);
  if (!segment) return std::nullopt;
  space.add_segment(*segment, source_);
  return space.place(request);
}

void Growth::release_idle(std::size_t bytes) { release(idle_segments(), bytes); }

void Growth::limit_idle(std::size_t bytes) {
  const auto add_free = [](std::size_t sum, const Space& space) { return sum + space.free_bytes(); };
  if (std::accumulate(spaces_.begin(), spaces_.end(), std::size_t{0}, add_free) <= bytes) return;
  std::vector<Idle> idle = idle_segments();
  const auto add_size = [](std::size_t sum, const Idle& segment) { return sum + segment.size; };
  const std::size_t total = std::accumulate(idle.begin(), idle.end(), std::size_t{0}, add_size);
  if (total > bytes) release(std::move(idle), total - bytes);
}

void Growth::limit_idle_by_peak() {
  std::size_t peak = 0;
  for (const Space& space : spaces_) peak += align_up(space.peak_used_bytes(), granule);
  limit_idle(2 * std::min(peak, unlimited / 2));
}

std::vector<Growth::Idle> Growth::idle_segments() const {
  std::vector<Idle> idle;
  for (Space& space : spaces_) {
    space.for_each_segment([&](const Segment& segment, const Range& wall) {
      const Range& first = wall.after();
      if (first.kind == Range::Kind::hole && Space::spans_its_segment(first)) idle.push_back({segment.size, segment.id, &space});
    });
  }
  std::sort(idle.begin(), idle.end(), [](const Idle& one, const Idle& other) {
    return std::pair(one.size, one.id) < std::pair(other.size, other.id);
  });
  return idle;
}

void Growth::release(std::vector<Idle> idle, std::size_t bytes) {
  while (bytes != 0 && !idle.empty()) {
    // The smallest segment that is enough, or failing that the largest.
    const auto chosen = std::partition_point(idle.begin(), idle.end() - 1, [&](const Idle& segment) { return segment.size < bytes; });
    const Idle segment = *chosen;
    idle.erase(chosen);
    bytes -= std::min(bytes, segment.size);
    segment.space->remove_segment(segment.id);
    source_.release(segment.id);
  }
}

}  // namespace berth::detail
