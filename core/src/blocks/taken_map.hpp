#pragma once

#include <array>
#include <cassert>
#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <utility>
#include <vector>

#include <berth/placement.hpp>

namespace berth::detail {

/// The places that a policy has given, in address order, so that a new one is checked against its two
/// neighbours alone.
///
/// A policy nearly always puts a block at one end of a gap, and a table of hints leads from there to the
/// place before that gap. Failing that, a search starts from the nearest *post*: one place in some sixteen is
/// in a tree too.
class TakenMap {
 public:
  struct Place {
    [[nodiscard]] Placement placement() const noexcept { return {end - begin, begin, segment}; }
    /// The circle of a segment's places has one that begins at the segment's end, and ends at 0.
    [[nodiscard]] bool is_border() const noexcept { return end == 0; }

    std::size_t begin = 0;
    std::size_t end = 0;
    Place* previous = this;
    Place* next = this;
    SegmentId segment = no_segment;
    bool is_post = false;
  };

  TakenMap() noexcept { hints_.fill(&nowhere_); }

  /// Throws `std::bad_alloc`.
  void add_segment(const Segment& segment);
  /// It has no place.
  void remove_segment(SegmentId segment) noexcept { borders_[segment]->segment = no_segment; }
  [[nodiscard]] bool has_segment(SegmentId segment) const noexcept {
    return segment < borders_.size() && borders_[segment] != nullptr && borders_[segment]->segment == segment;
  }
  [[nodiscard]] bool has_places_in(SegmentId segment) const noexcept {
    return !borders_[segment]->next->is_border();
  }
  [[nodiscard]] std::size_t size() const noexcept { return size_; }

  /// The place before a gap that holds `wanted`, if a hint leads there. Otherwise null.
  [[nodiscard, gnu::always_inline]] Place* guess_place_before(const Placement& wanted) const noexcept {
    const std::size_t end = wanted.offset + wanted.size;
    if (end <= wanted.offset || wanted.segment == no_segment) [[unlikely]] {
      return nullptr;
    }
    for (const std::size_t edge : {wanted.offset, end}) {
      Place* const place = hints_[slot(wanted.segment, edge)];
      if (place->segment == wanted.segment && place->end <= wanted.offset && end <= place->next->begin)
        return place;
    }
    return nullptr;
  }
  /// The last place that begins below `offset`, or else the border. It has the segment.
  [[nodiscard]] Place& last_below(SegmentId segment, std::size_t offset) noexcept;
  /// The place of a block, which is most likely `likely`'s.
  [[nodiscard, gnu::always_inline]] Place& at(const Placement& placement, BlockId likely) noexcept {
    Place* const place = find_record(likely);
    if (place != nullptr && place->segment == placement.segment && place->begin == placement.offset)
        [[likely]] {
      return *place;
    }
    return last_below(placement.segment, placement.offset + 1);
  }

  /// The record for a block that has no place. Throws `std::bad_alloc`.
  [[nodiscard, gnu::always_inline]] Place& record_for(BlockId block) {
    Place* const place = find_record(block);
    return place != nullptr ? *place : make_record(block);
  }
  [[gnu::always_inline]] void insert(Place& place, const Placement& placement, Place& before) noexcept {
    assert(place.segment == no_segment);
    const auto [size, offset, segment, cookie] = placement;
    Place& after = *before.next;
    place.begin = offset;
    place.end = offset + size;
    place.segment = segment;
    join(before, place);
    join(place, after);
    hints_[slot(segment, offset)] = &before;
    hints_[slot(segment, offset + size)] = hints_[slot(segment, after.begin)] = &place;
    if (++size_ > places_per_post * (posts_.size() + 1)) [[unlikely]] {
      post(place);
    }
  }
  [[gnu::always_inline]] void erase(Place& place) noexcept {
    if (place.is_post) [[unlikely]] {
      unpost(place);
    }
    Place& before = *place.previous;
    const SegmentId segment = std::exchange(place.segment, no_segment);
    hints_[slot(segment, before.end)] = hints_[slot(segment, place.next->begin)] = &before;
    join(before, *place.next);
    --size_;
  }

 private:
  static constexpr SegmentId no_segment = UINT32_MAX;
  static constexpr std::size_t places_per_post = 16;
  static constexpr unsigned hint_bits = 11;
  static constexpr std::size_t chunk_size = 32;

  using Chunk = std::array<Place, chunk_size>;

  [[nodiscard]] static std::size_t slot(SegmentId segment, std::size_t offset) noexcept {
    return (offset + segment) * 0x9e37'79b9'7f4a'7c15 >> (64 - hint_bits);
  }
  static void join(Place& first, Place& second) noexcept {
    first.next = &second;
    second.previous = &first;
  }
  [[nodiscard, gnu::always_inline]] Place* find_record(BlockId block) const noexcept {
    Chunk* const chunk = block / chunk_size < places_.size() ? places_[block / chunk_size].get() : nullptr;
    return chunk != nullptr ? &(*chunk)[block % chunk_size] : nullptr;
  }
  [[nodiscard]] Place& make_record(BlockId block);
  void post(Place& place) noexcept;
  void unpost(Place& place) noexcept;

  std::size_t size_ = 0;
  /// Not in a `std::pmr` pool: libstdc++'s crashes when the heap is full.
  std::map<std::pair<SegmentId, std::size_t>, Place*> posts_;
  std::vector<std::unique_ptr<Chunk>> places_;   ///< By block. Other pools' blocks leave gaps.
  std::vector<std::unique_ptr<Place>> borders_;  ///< By segment. They stay, since a hint may lead to one.
  Place nowhere_;
  std::array<Place*, 1U << hint_bits> hints_{};
};

}  // namespace berth::detail
