#include "core/src/blocks/taken_map.hpp"

#include <algorithm>

namespace berth::detail {

void TakenMap::add_segment(const Segment& segment) {
  if (segment.id >= borders_.size()) borders_.resize(segment.id + 1);
  std::unique_ptr<Place>& border = borders_[segment.id];
  if (border == nullptr) border = std::make_unique<Place>();
  border->begin = segment.size;
  border->segment = segment.id;
  join(*border, *border);
}

TakenMap::Place& TakenMap::last_below(SegmentId segment, std::size_t offset) noexcept {
  Place* place = borders_[segment].get();
  if (const auto after = posts_.lower_bound({segment, offset});
      after != posts_.begin() && std::prev(after)->first.first == segment)
    place = std::prev(after)->second;
  for (std::size_t steps = 1; !place->next->is_border() && place->next->begin < offset; ++steps) {
    place = place->next;
    if (steps % (2 * places_per_post) == 0) post(*place);
  }
  return *place;
}

[[gnu::noinline]] TakenMap::Place& TakenMap::make_record(BlockId block) {
  places_.resize(std::max(places_.size(), block / chunk_size + 1));
  return (*(places_[block / chunk_size] = std::make_unique<Chunk>()))[block % chunk_size];
}

[[gnu::noinline]] void TakenMap::post(Place& place) noexcept {
  try {
    posts_.emplace(std::pair(place.segment, place.begin), &place);
    place.is_post = true;
  } catch (const std::bad_alloc&) {
    return;  // Searches are only slower.
  }
}

[[gnu::noinline]] void TakenMap::unpost(Place& place) noexcept {
  posts_.erase({place.segment, place.begin});
  place.is_post = false;
}

}  // namespace berth::detail
