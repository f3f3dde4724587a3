#include "core/src/in_place/page_spiller.hpp"

#include <algorithm>
#include <atomic>
#include <exception>

#include "core/src/support/side_by_side.hpp"

namespace berth::detail {

template <class Work, class Note>
void PageSpiller::transfer(std::span<Slice* const> slices, Work work, Note note, bool may_share_work) {
  std::vector<std::optional<std::invoke_result_t<Work, Slice&>>> results(slices.size());
  const AtExit note_all([&] {
    for (std::size_t index = 0; index < slices.size(); ++index) {
      if (const auto& result = results[index]) note(*slices[index], *result);
    }
  });
  const auto work_on = [&](std::size_t index) { results[index] = work(*slices[index]); };
  const SlowWork slow(lock_);
  if (may_share_work && slices.size() > 1 && segments_.traits().holds_bytes)
    return run_side_by_side(slices.size(), work_on, threads_.team);
  for (std::size_t index = 0; index < slices.size(); ++index) work_on(index);
}

bool PageSpiller::make_room(std::size_t bytes) {
  const std::size_t room = segments_.unreserved_bytes() + placer_.idle_bytes();
  const std::size_t missing = std::max<std::size_t>(1, bytes - std::min(bytes, room));
  if (send_away(slices_.victims(missing))) return true;
  // To wait for other threads' operators could be to wait for ever, and they can run on without their holds.
  if (!refusal_ && slices_.operations().end_other_threads_holds() && send_away(slices_.victims(missing)))
    return true;
  if (!refusal_) return false;
  const std::vector<Slices::Candidate> read_ahead = slices_.victims(missing, true);
  return !read_ahead.empty() && send_away(read_ahead);
}

bool PageSpiller::send_away(std::span<const Slices::Candidate> pages) {
  return try_send_away(pages) || (refusal_ && drop_copies_of_present_slices() && try_send_away(pages));
}

bool PageSpiller::try_send_away(std::span<const Slices::Candidate> pages) {
  refusal_.reset();
  std::vector<Slice*> leaving;
  for (const Slices::Candidate& page : pages) {
    for (auto& [start, slice] : page.slices) {
      if (slice.has_memory()) leaving.push_back(&slice);
    }
  }
  const bool is_alone = threads_.is_alone();
  std::atomic<std::size_t> gone_bytes = 0;
  try {
    transfer(
        leaving,
        [&](Slice& slice) {
          if (slice.state == Slice::State::staged) return slice.copy->unstage(), false;
          const bool was_written = keeper_.send_away(slice.span, slice.copy, is_alone);
          // Here all threads share the clearing. In an operator, all would wait for the one that met it.
          if (slices_.page() >= usual_spill_page) keeper_.stock_spares(gone_bytes += slice.span.size());
          return was_written;
        },
        [&](Slice& slice, bool was_written) {
          ledger_.spilled_bytes += was_written ? slice.live_bytes : 0;
          note_gone(slice);
        });
  } catch (const OutOfMemory& refusal) {
    refusal_ = refusal;
  }
  const std::size_t before = segments_.reserved_bytes();
  for (const Slices::Candidate& page : pages) {
    if (!page.slices.has_any(&Slice::has_memory)) put_page_away(page.slices.front().page);
  }
  return segments_.reserved_bytes() < before;
}

bool PageSpiller::drop_copies_of_present_slices() noexcept {
  bool has_dropped = false;
  for (auto& [start, slice] : slices_.all())
    has_dropped |= !slice.is_away() && std::exchange(slice.copy, nullptr) != nullptr;
  return has_dropped;
}

void PageSpiller::put_page_away(const Pages& page) {
  if (PageableMemory* const memory = segments_.pageable().memory()) {
    std::byte* gap = bytes_of(page).data();
    std::byte* const end = gap + page.size;
    const SlowWork slow(lock_);
    for (const auto& [start, slice] : slices_.on(page)) {
      slice.copy->unstage();
      if (gap != start) memory->discard({gap, slice.span.data()});
      gap = slice.span.data() + slice.span.size();
    }
    if (gap != end) memory->discard({gap, end});
  }
  placer_.forget(page);
  segments_.leave_to_keeper(page);
}

bool PageSpiller::open_page_of(const Slice& slice) { return placer_.back(slice.page); }

bool PageSpiller::bring_back(std::span<Slice* const> slices) {
  refusal_.reset();
  const auto lacks_memory = [&](const Slice* slice) {
    return segments_.is_away({slice->page.size, slice->page.offset, slice->page.segment});
  };
  for (auto next = slices.begin(); next != slices.end();) {
    if (open_page_of(**next)) {
      ++next;
      continue;
    }
    const std::size_t missing =
        slices_.page() * static_cast<std::size_t>(std::count_if(next, slices.end(), lacks_memory));
    if (!pool_.flush_cache() && !reclaimer_.release_idle(missing, &pool_) && !make_room(missing))
      return false;
  }
  segments_.returns().wait_until_sent();  // Or the idle pages and their successors would both have memory.
  transfer(
      slices, [&](Slice& slice) { return keeper_.bring_back(slice.span, *slice.copy); },
      [&](Slice& slice, Touch touch) {
        count_touch(slice, touch);
        const bool is_a_return = slice.state != Slice::State::staged && !slice.is_unread_file;
        ledger_.restored_bytes += is_a_return ? slice.live_bytes : 0;
        note_here(slice);
      });
  return true;
}

void PageSpiller::take_memory_of(const Pages& idle) noexcept {
  const SlowWork slow(lock_);
  keeper_.take_spare(bytes_of(idle));
}

void PageSpiller::give_memory_to(const Pages& pages) noexcept try {
  const SlowWork slow(lock_);
  const PageTable& table = *segments_.page_table(pages.segment);
  table.for_each_run(PageState::absent, pages, [&](std::size_t offset, std::size_t bytes) {
    keeper_.give_spares(bytes_of({pages.segment, offset, bytes}));
  });
  for (Pages page{pages.segment, pages.offset, table.page()}; page.offset < pages.offset + pages.size;
       page.offset += page.size) {
    std::vector<std::pair<PageKeeper::Bytes, PageKeeper::Copy*>> away;
    for (auto& [start, slice] : slices_.on(page)) away.emplace_back(slice.span, slice.copy.get());
    // A slice that fills its page takes a spare as it comes back. The worker may have a copy in hand.
    const auto has_copy = [](const auto& one) { return one.second != nullptr; };
    if (!away.empty() && away.front().first.size() != page.size && std::ranges::all_of(away, has_copy))
      keeper_.share_a_spare(bytes_of(page), away);
  }
} catch (const std::bad_alloc&) {
  // The pages get their memory as they are touched.
}

void PageSpiller::drop_spares() noexcept {
  const SlowWork slow(lock_);
  keeper_.drop_spares();
}

void PageSpiller::sweep(bool may_be_writing) noexcept try {
  std::vector<Slice*> away;
  for (auto& [start, slice] : slices_.all()) {
    if (slice.is_away()) away.push_back(&slice);
  }
  const auto take_back_memory = [&](Slice& slice) {
    const Touch touch = keeper_.look_at(slice.span);
    const bool goes_again = touch == Touch::written && !may_be_writing &&
                            !slices_.operations().is_any_running(slice.users) &&
                            slice.state != Slice::State::staged;
    if (touch != Touch::none && !goes_again) keeper_.drop_read_pages(slice.span);
    return std::tuple(touch, goes_again, goes_again && keeper_.send_away_again(slice.span, slice.copy));
  };
  const auto note = [&](Slice& slice, const auto& result) {
    const auto [touch, has_gone_again, was_written] = result;
    count_touch(slice, touch);
    slice.is_known_written = slice.is_known_written && !has_gone_again;
    ledger_.spilled_bytes += was_written ? slice.live_bytes : 0;
  };
  transfer(away, take_back_memory, note, false);
} catch (const std::exception&) {
  // The bytes are whole, and only take more memory than they should.
}

void PageSpiller::map_file(const std::string& path, Slices::Range slices) {
  const Slice& first = slices.front();
  const Placement& place = first.block->placement;
  std::vector<std::unique_ptr<PageKeeper::Copy>> copies;
  {
    const SlowWork slow(lock_);
    copies = keeper_.map_file(path, {first.span.data(), place.size}, slices_.page());
  }
  auto copy = copies.begin();
  for (auto& [start, slice] : slices) {
    slice.copy = std::move(*copy++);
    slice.is_unread_file = true;
    note_gone(slice);
  }
}

void PageSpiller::forget(Slices::Range slices) noexcept {
  const Placement place = slices.front().block->placement;
  for (auto& [start, slice] : slices) {
    if (!slice.is_away()) continue;
    Touch touch = Touch::none;
    {
      const SlowWork slow(lock_);
      touch = keeper_.look_at(slice.span);
      keeper_.abandon(slice.span);
      slice.copy.reset();
    }
    count_touch(slice, touch);
    note_here(slice);
  }
  slices_.erase(slices);
  const std::size_t size = slices_.page();
  for (Pages page{place.segment, align_down(place.offset, size), size};
       page.offset < place.offset + place.size; page.offset += size) {
    if (segments_.is_away({size, page.offset, page.segment}) && slices_.on(page).empty())
      segments_.take_from_keeper(page);
  }
}

void PageSpiller::note_gone(Slice& slice) noexcept {
  if (std::exchange(slice.state, Slice::State::away) != Slice::State::here) return;
  slice.is_used_while_away = slices_.operations().is_any_running(slice.users);
  ledger_.placed_bytes -= slice.span.size();
  ledger_.nonresident_bytes += slice.live_bytes;
}

void PageSpiller::note_here(Slice& slice) noexcept {
  assert(slice.is_away());
  slice.state = Slice::State::here;
  slice.is_unread_file = slice.is_known_written = false;
  ledger_.placed_bytes += slice.span.size();
  ledger_.nonresident_bytes -= slice.live_bytes;
}

void PageSpiller::count_touch(Slice& slice, Touch touch) noexcept {
  if (touch != Touch::none && !slice.is_known_written) ++ledger_.missed_uses;
  slice.is_known_written = touch == Touch::written;
}

}  // namespace berth::detail
