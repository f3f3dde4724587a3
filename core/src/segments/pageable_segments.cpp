#include "core/src/segments/pageable_segments.hpp"

namespace berth::detail {

PageableSegments::PageableSegments(AllocatorLock& lock, PageableMemory* memory) noexcept
    : lock_(lock),
      memory_(memory),
      least_huge_block_(memory != nullptr && memory->has_huge_pages_on_request() ? PageableMemory::large_block
                                                                                 : unlimited) {}

void PageableSegments::add(SegmentId segment, void* base, std::size_t bytes, std::size_t page) {
  if (memory_ == nullptr) return;
  segments_.grow_to(segment + 1);
  const PageSet none(bytes, granule);
  // A huge page under smaller ones would hold memory that is not counted.
  segments_[segment] = std::make_unique<Granules>(Granules{
      static_cast<std::byte*>(base), bytes, page == 0 || page >= granule, page == 0, none, none, none, none});
}

void PageableSegments::remove(SegmentId segment) noexcept {
  if (memory_ == nullptr) return;
  const std::unique_ptr<Granules> gone = std::move(segments_[segment]);
  gone->closed.for_each_run(true, 0, gone->size, [&](std::size_t offset, std::size_t bytes) {
    set_closed(*gone, offset, bytes, false);
  });
}

void PageableSegments::note_unmapped(const Pages& pages) noexcept {
  if (memory_ != nullptr) segments_[pages.segment]->huge.assign(pages.offset, pages.size, false);
}

PageableMemory::Bytes PageableSegments::around(const Granules& segment, std::size_t offset,
                                               std::size_t bytes) const noexcept {
  const std::size_t end =
      std::min(align_up(offset + bytes, granule), align_up(segment.size, memory_->page()));
  return {segment.base + align_down(offset, granule), segment.base + end};
}

bool PageableSegments::prepare(const Placement& place) noexcept {
  Granules& segment = *segments_[place.segment];
  if (closed_bytes_ != 0 && segment.closed.meets(place.offset, place.size) && !reopen(segment, place))
    return false;
  if (place.size < least_huge_block_ || segment.huge.covers(place.offset, place.size)) return true;
  if (!segment.may_be_huge) return true;
  segment.huge.assign(place.offset, place.size, true);
  const SlowWork slow(lock_);
  memory_->set_huge(around(segment, place.offset, place.size), true);
  return true;
}

bool PageableSegments::reopen(Granules& segment, const Placement& place) noexcept {
  const SlowWork slow(lock_);
  // From the start of a closed run, it splits nothing.
  const bool starts_earlier = segment.closed.meets(place.offset, 1) && !memory_->may_split();
  const std::size_t begin =
      starts_earlier ? segment.closed.start_of_run(place.offset) : align_down(place.offset, granule);
  const std::size_t end = align_up(place.offset + place.size, granule);
  bool is_open = true;
  segment.closed.for_each_run(true, begin, end, [&](std::size_t offset, std::size_t bytes) {
    is_open = is_open && memory_->reopen({segment.base + offset, bytes});
    if (is_open) set_closed(segment, offset, bytes, false);
  });
  return is_open;
}

void PageableSegments::discard(const Pages& run, bool closes) noexcept {
  assert(lock_.may_block());
  Granules& segment = *segments_[run.segment];
  if (closes && segment.may_close) close(segment, run);
  const std::size_t begin = align_up(run.offset, memory_->page());
  const std::size_t end = align_down(run.offset + run.size, memory_->page());
  // First, or the kernel would fill the gaps again in the background.
  segment.huge.for_each_run(true, begin, end, [&](std::size_t offset, std::size_t bytes) {
    segment.huge.assign(offset, bytes, false);
    memory_->set_huge(around(segment, offset, bytes), false);
  });
  segment.closed.for_each_run(false, begin, end, [&](std::size_t offset, std::size_t bytes) {
    memory_->discard({segment.base + offset, bytes});
  });
}

void PageableSegments::close(Granules& segment, const Pages& run) noexcept {
  const std::size_t end = align_down(run.offset + run.size, granule);
  segment.closed.for_each_run(false, align_up(run.offset, granule), end,
                              [&](std::size_t offset, std::size_t bytes) {
                                if (!memory_->close({segment.base + offset, bytes})) return;
                                set_closed(segment, offset, bytes, true);
                                segment.huge.assign(offset, bytes, false);
                              });
}

void PageableSegments::set_closed(Granules& segment, std::size_t offset, std::size_t bytes,
                                  bool is_closed) noexcept {
  segment.closed.assign(offset, bytes, is_closed);
  closed_bytes_ = is_closed ? closed_bytes_ + bytes : closed_bytes_ - bytes;
  least_to_prepare_ = closed_bytes_ != 0 ? 0 : least_huge_block_;
}

void PageableSegments::start_periods() noexcept {
  has_periods_ = true;
  for (SegmentId id = 0; id < segments_.size(); ++id) {
    if (segments_[id] != nullptr) note_vacated({segments_[id]->size, 0, id});
  }
}

void PageableSegments::note_vacated(const Placement& place) noexcept {
  if (!has_periods_) return;
  segments_[place.segment]->fresh.assign(place.offset, place.size, true);
  if (std::exchange(is_aging_, true)) return;
  has_news_ = true;
  lock_.add_chore();
}

bool PageableSegments::settle_stale() noexcept {
  bool has_any = false;
  for (const std::unique_ptr<Granules>& segment : segments_) {
    if (segment == nullptr) continue;
    segment->stale.subtract(segment->fresh);
    has_any = has_any || !segment->stale.is_empty();
  }
  return has_any;
}

bool PageableSegments::end_period() noexcept {
  is_aging_ = false;
  for (const std::unique_ptr<Granules>& segment : segments_) {
    if (segment == nullptr) continue;
    assert(segment->stale.is_empty());
    std::swap(segment->stale, segment->fresh);
    is_aging_ = is_aging_ || !segment->stale.is_empty();
  }
  return is_aging_;
}

}  // namespace berth::detail
