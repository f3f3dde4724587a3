#include "core/src/blocks/own_ranges.hpp"

#include <algorithm>
#include <bit>

namespace berth::detail {
namespace {

/// A small reserve gets smaller pages, or it would all be mapped from the start.
constexpr std::size_t least_pages_in_a_reserve = 16;
/// For `check=on`. It costs only addresses.
constexpr std::size_t room_for_guard_bytes = 64;

}  // namespace

std::size_t OwnRanges::most_of(const Placement& placement) const noexcept {
  const std::size_t reserve = reserve_of(placement);
  return reserve != 0 ? reserve : segments_.entries()[placement.segment].segment.size - placement.offset;
}

std::size_t OwnRanges::page_for(std::size_t reserve) const noexcept {
  const std::size_t least = std::max(segments_.least_page(), segments_.alignment());
  return std::clamp(std::bit_floor(reserve / least_pages_in_a_reserve), least, usual_page_);
}

std::optional<Placement> OwnRanges::open(const Shape& shape) {
  const std::size_t padding = shape.alignment > shape.page ? shape.alignment : 0;
  const std::size_t most = std::max(shape.size, shape.most + room_for_guard_bytes);
  const SegmentTable::OnBehalfOf owner(segments_, owner_);
  const std::optional<Segment> range =
      segments_.reserve(align_up(padding + shape.lead + most, shape.page), shape.page);
  if (!range) return std::nullopt;
  return Placement{shape.size, range->aligned(shape.lead, shape.alignment), range->id,
                   shape.is_reserve ? shape.most : 0};
}

bool OwnRanges::back(const Pages& part) {
  if (part.size == 0) return true;
  const PageTable& table = *segments_.page_table(part.segment);
  const std::size_t begin = align_down(part.offset, table.page());
  const std::size_t end = align_up(part.offset + part.size, table.page());
  bool is_backed = true;
  table.for_each_run(PageState::absent, {part.segment, begin, end - begin},
                     [&](std::size_t offset, std::size_t bytes) {
                       is_backed = is_backed && segments_.map({part.segment, offset, bytes});
                     });
  return is_backed;
}

Pages OwnRanges::surplus_of(const Placement& placement) const noexcept {
  const std::size_t begin =
      segments_.page_table(placement.segment)->next_border(placement.offset + placement.size);
  const std::size_t end = segments_.entries()[placement.segment].segment.size;
  Pages surplus{placement.segment, begin, 0};
  segments_.for_each_mapped(Pages{placement.segment, begin, end - begin},
                            [&](const Pages& run) { surplus = run; });
  return surplus;
}

}  // namespace berth::detail
