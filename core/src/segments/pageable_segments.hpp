#pragma once

#include <cstddef>
#include <memory>
#include <utility>
#include <vector>

#include <berth/placement.hpp>

#include "core/internal/chunked_list.hpp"
#include "core/internal/page_set.hpp"
#include "core/internal/pageable_memory.hpp"
#include "core/src/support/allocator_lock.hpp"

namespace berth::detail {

/// Under `direct` there is a segment for each block.
template <class T>
using BySegment = ChunkedList<T, 32>;

/// What the system has been told of each granule of the segments, where they are `PageableMemory`. All of
/// this goes on beneath the policy, and so changes no offset. The caller owns the lock.
///
/// A granule is *huge* once a large block has stood on it, and *closed* from a trim until a block needs it.
/// While idle time is kept, it is *fresh* if a block has left it in this period, and *stale* if that was in
/// the last one.
class PageableSegments {
 public:
  PageableSegments(AllocatorLock& lock, PageableMemory* memory) noexcept;

  /// Null unless the segments are pageable.
  [[nodiscard]] PageableMemory* memory() const noexcept { return memory_; }

  /// `page` is 0 unless the segment is paged. Throws `std::bad_alloc`.
  void add(SegmentId segment, void* base, std::size_t bytes, std::size_t page);
  void remove(SegmentId segment) noexcept;
  void note_unmapped(const Pages& pages) noexcept;

  /// Whether a place needs no `prepare`.
  [[nodiscard, gnu::always_inline]] bool is_ready(const Placement& place) const noexcept {
    return place.size < least_to_prepare_ ||
           (closed_bytes_ == 0 && segments_[place.segment]->huge.covers(place.offset, place.size));
  }
  /// Makes a place ready for a block. Returns false if a limit of the process refuses.
  [[nodiscard]] bool prepare(const Placement& place) noexcept;

  /// Gives back the memory of the whole pages in a free run. With `closes`, its whole granules stop counting
  /// against the limits too. It is slow work.
  void discard(const Pages& run, bool closes) noexcept;

  /// From here on, granules become fresh. At first all are.
  void start_periods() noexcept;
  [[nodiscard]] bool has_periods() const noexcept { return has_periods_; }
  /// Asks for a chore, if there was nothing fresh or stale before.
  void note_vacated(const Placement& place) noexcept;
  /// Whether that has happened since the last call.
  [[nodiscard]] bool take_news() noexcept { return std::exchange(has_news_, false); }
  /// Leaves as stale only what is not fresh too, and returns whether there is any.
  [[nodiscard]] bool settle_stale() noexcept;
  [[nodiscard]] bool is_stale(const Placement& place) const noexcept {
    return segments_[place.segment]->stale.meets(place.offset, place.size);
  }
  /// Calls `visit` for runs of about `bytes` in all, which are stale no longer.
  template <class Visitor>
  void take_stale(std::size_t bytes, Visitor visit) {
    for (SegmentId id = 0; id < segments_.size(); ++id) {
      Granules* const segment = segments_[id].get();
      if (segment == nullptr) continue;
      segment->stale.for_each_run(true, 0, segment->size, [&](std::size_t offset, std::size_t run) {
        if (bytes == 0) return;
        run = std::min(run, align_up(bytes, granule));
        bytes -= std::min(bytes, run);
        segment->stale.assign(offset, run, false);
        visit(Pages{id, offset, run});
      });
    }
  }
  /// Makes the fresh granules stale, once none is. Returns whether there were any.
  [[nodiscard]] bool end_period() noexcept;
  /// The next block to leave is news again.
  void forget_news() noexcept { is_aging_ = has_news_ = false; }

 private:
  static constexpr std::size_t granule = PageableMemory::granule;

  struct Granules {
    std::byte* base;
    std::size_t size;
    bool may_be_huge;
    bool may_close;  ///< A paged segment's own range does that.
    PageSet huge;
    PageSet closed;
    PageSet fresh;
    PageSet stale;
  };

  /// The granules that these bytes touch, of which the last may end with the segment.
  [[nodiscard]] PageableMemory::Bytes around(const Granules& segment, std::size_t offset,
                                             std::size_t bytes) const noexcept;
  [[nodiscard]] bool reopen(Granules& segment, const Placement& place) noexcept;
  void close(Granules& segment, const Pages& run) noexcept;
  void set_closed(Granules& segment, std::size_t offset, std::size_t bytes, bool is_closed) noexcept;

  AllocatorLock& lock_;
  PageableMemory* memory_;
  BySegment<std::unique_ptr<Granules>> segments_;
  std::size_t least_huge_block_;
  std::size_t least_to_prepare_ = least_huge_block_;
  std::size_t closed_bytes_ = 0;
  bool has_periods_ = false;
  bool is_aging_ = false;  ///< Some granule is fresh or stale.
  bool has_news_ = false;
};

}  // namespace berth::detail
