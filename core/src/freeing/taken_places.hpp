#pragma once

#include <sys/mman.h>

#include <algorithm>
#include <cassert>
#include <cstddef>
#include <span>
#include <tuple>

#include <berth/placement.hpp>

namespace berth::detail {

/// A list of the places that are not free, which shows the free runs between them under any policy.
///
/// It has a mapping of its own and uses no heap: some allocators promise that, and a thread's first `malloc`
/// takes 64 MiB of addresses.
class TakenPlaces {
 public:
  explicit TakenPlaces(std::size_t most) noexcept
      : bytes_((most + 1) * sizeof(Pages)),
        mapping_(mmap(nullptr, bytes_, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)) {}
  TakenPlaces(const TakenPlaces&) = delete;
  TakenPlaces& operator=(const TakenPlaces&) = delete;
  ~TakenPlaces() {
    if (has_room()) munmap(mapping_, bytes_);
  }

  /// If not, no other member may be called.
  [[nodiscard]] bool has_room() const noexcept { return mapping_ != MAP_FAILED; }

  void add(const Placement& place) noexcept {
    assert(count_ < bytes_ / sizeof(Pages));
    ++count_;
    places().back() = {place.segment, place.offset, place.size};
  }

  /// Call it after the last `add`.
  void sort() noexcept {
    std::ranges::sort(places(), {}, start_of);
    // A move's destination may overlap its source.
    std::size_t joined = 0;
    for (const Pages place : places()) {
      Pages* const last = joined != 0 ? &places()[joined - 1] : nullptr;
      if (last == nullptr || end_of(*last) < start_of(place)) {
        places()[joined++] = place;
      } else {
        last->size = std::max(last->size, place.offset + place.size - last->offset);
      }
    }
    count_ = joined;
  }

  template <class Visitor>
  void for_each_free_run(const Pages& area, Visitor visit) const {
    std::size_t at = area.offset;
    for (auto place = std::ranges::upper_bound(places(), start_of(area), {}, end_of);
         place != places().end() && start_of(*place) < end_of(area); ++place) {
      if (at < place->offset) visit(Pages{area.segment, at, place->offset - at});
      at = place->offset + place->size;
    }
    if (const std::size_t end = area.offset + area.size; at < end) visit(Pages{area.segment, at, end - at});
  }

 private:
  using Point = std::tuple<SegmentId, std::size_t>;

  [[nodiscard]] static Point start_of(const Pages& run) noexcept { return {run.segment, run.offset}; }
  [[nodiscard]] static Point end_of(const Pages& run) noexcept {
    return {run.segment, run.offset + run.size};
  }
  [[nodiscard]] std::span<Pages> places() const noexcept { return {static_cast<Pages*>(mapping_), count_}; }

  std::size_t bytes_;
  void* mapping_;
  std::size_t count_ = 0;
};

}  // namespace berth::detail
