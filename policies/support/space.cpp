#include "policies/support/space.hpp"

namespace berth::detail {

Space::Space(std::size_t alignment, std::size_t largest_segment)
    : alignment_(alignment), holes_(largest_segment) {
  last_wall_.kind = Range::Kind::wall;
}

void Space::preallocate(std::size_t blocks, std::size_t segments) {
  // At worst each block and each wall is followed by a hole.
  ranges_.reserve(2 * (blocks + segments) + ranges_per_step);
}

const Range& Space::add_segment(const Segment& segment, SegmentSource& source) {
  try {
    ranges_.reserve(spare_wanted_);
    if (segment.id >= segments_.size()) segments_.resize(segment.id + 1);
  } catch (const std::bad_alloc&) {
    source.release(segment.id);
    throw;
  }
  segments_[segment.id] = {segment, &link(last_wall_, Range::Kind::wall, segment.id, 0, 0)};
  segments_[segment.id].wall->birth = 0;
  segments_[segment.id].wall->lease = nullptr;
  holes_.insert(link(last_wall_, Range::Kind::hole, segment.id, 0, segment.size));
  total_bytes_ += segment.size;
  return *segments_[segment.id].wall;
}

void Space::remove_segment(SegmentId segment) noexcept {
  remove_idle(*std::exchange(segments_[segment].wall, nullptr));
}

void Space::remove_idle(Range& wall) noexcept {
  Range& hole = wall.after();
  assert(hole.kind == Range::Kind::hole && spans_its_segment(hole));
  total_bytes_ -= hole.size;
  holes_.erase(hole);
  unlink(hole);
  unlink(wall);
}

std::optional<std::pair<std::size_t, std::size_t>> Space::ends_for(const Range& hole,
                                                                   const Request& request) const noexcept {
  const std::size_t low = segment(hole.segment).aligned(hole.offset, request.alignment);
  if (low + request.size > hole.end()) return std::nullopt;
  return std::pair(low, low + align_down(hole.end() - request.size - low, request.alignment));
}

[[gnu::noinline]] void Space::cut_in_two(Range& hole, const Range& block) noexcept {
  holes_.insert(link(block.after(), Range::Kind::hole, hole.segment, block.end(), hole.end() - block.end()));
  holes_.set_size(hole, block.offset - hole.offset);
}

Space::Spot Space::find_aligned(const Request& request, End preferred) noexcept {
  const auto suits = [&](const Range& hole) { return ends_for(hole, request).has_value(); };
  // The best fit may be what a block just like this one has left. It and a hole with room for the worst
  // padding are found in O(1). Only without either are the other tight ones searched.
  Range* hole = holes_.best_fit(request.size);
  if (hole != nullptr && !suits(*hole)) hole = holes_.best_fit(request.size + request.alignment - alignment_);
  if (hole == nullptr) hole = holes_.find(request.size, suits);
  if (hole == nullptr) return {};
  const auto [low, high] = *ends_for(*hole, request);
  return {hole, preferred == End::low || prefers_low_end(*hole) ? low : high};
}

std::optional<Placement> Space::resize(Range& block, std::size_t size) {
  ranges_.reserve(spare_wanted_);
  Range& after = block.after();
  if (size < block.size) {
    make_hole(link(after, Range::Kind::vacated, block.segment, block.offset + size, block.size - size));
  } else if (const std::size_t added = size - block.size; added != 0) {
    if (after.kind != Range::Kind::hole || after.size < added) return std::nullopt;
    holes_.erase(after);
    after.offset += added;
    after.size -= added;
    after.size == 0 ? unlink(after) : holes_.insert(after);
  }
  used_bytes_ = used_bytes_ - block.size + size;
  peak_used_bytes_ = std::max(peak_used_bytes_, used_bytes_);
  block.size = size;
  return block.placement();
}

}  // namespace berth::detail
