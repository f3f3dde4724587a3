#include <bit>
#include <string>

#include "core/src/segments/segment_table.hpp"

// The members of SegmentTable for segments whose pages come and go.

namespace berth::detail {

std::optional<Segment> SegmentTable::reserve(std::size_t bytes, std::size_t page) {
  const Lock lock = lock_if_called_directly();
  if (!device_.traits().has(Feature::remap))
    throw Error(ErrorCode::policy_failure, "the policy asked for pages, which this backend cannot remap");
  if (!std::has_single_bit(page) || page < std::max(least_page(), alignment()) || bytes == 0 ||
      bytes % page != 0) {
    throw Error(ErrorCode::policy_failure, "the policy asked for " + std::to_string(bytes) +
                                               " bytes of addresses in pages of " + std::to_string(page));
  }
  stock_id();
  if (page_tables_.size() < entries_.size()) page_tables_.resize(entries_.size());
  std::unique_ptr<PageTable> pages = ask_backend(
      [&](Backend& backend) {
        std::unique_ptr<PagedRange> range = backend.reserve(bytes, page);
        if (range == nullptr) return std::unique_ptr<PageTable>();
        auto table = std::make_unique<PageTable>(std::move(range), bytes, page);
        pageable_.add(spare_ids_.back(), table->range()->base(), bytes, page);
        return table;
      },
      0);
  backend_refused_ = pages == nullptr;
  if (backend_refused_) return std::nullopt;
  const Segment segment = enter(pages->range()->base(), bytes);
  page_tables_[segment.id] = std::move(pages);
  return segment;
}

bool SegmentTable::map(const Pages& pages) { return map_pieces(pages, 0); }

bool SegmentTable::map_pieces(const Pages& pages, std::size_t piece) {
  const Lock lock = lock_if_called_directly();
  PageTable& table = require_pages(pages, PageState::absent);
  backend_refused_ = false;
  if (pages.size > room() || !make_resident(pages, piece)) return false;
  table.join(pages, piece);
  has_pieces_ = has_pieces_ || std::min(piece, pages.size) > table.page();
  return true;
}

bool SegmentTable::make_resident(const Pages& pages, std::size_t piece) {
  const PageTable& table = *pages_of(pages.segment);
  backend_refused_ = !ask_backend([&](Backend& /*backend*/) {
    return piece > table.page() ? table.range()->map_pieces(pages.offset, pages.size, piece)
                                : table.range()->map(pages.offset, pages.size);
  });
  if (backend_refused_) return false;
  if (passer_ != nullptr) passer_->give_memory_to(pages);
  set_state(pages, PageState::resident);
  return true;
}

std::size_t SegmentTable::device_room() {
  const Lock lock = lock_if_called_directly();
  returns_.wait_until_sent();
  const std::size_t total = device_.traits().total_bytes;
  return std::min(device_.call_as_slow_work([](Backend& backend) { return backend.device_room(); }),
                  total == unlimited ? total : total - std::min(total, reserved_bytes()));
}

void SegmentTable::unmap(const Pages& pages) {
  const Lock lock = lock_if_called_directly();
  // A sleeping pool's policy gives up the pages of the blocks that were freed meanwhile.
  if (pages_of(pages.segment) != nullptr && owner_of(pages.segment) != nullptr &&
      is_away({pages.size, pages.offset, pages.segment}))
    return pages_of(pages.segment)->set(pages, PageState::absent);
  static_cast<void>(require_pages(pages, PageState::resident));
  take_memory_from(pages, PageState::absent);
}

void SegmentTable::take_memory_from(const Pages& pages, PageState next) noexcept {
  set_state(pages, next);
  ++backend_calls_;
  give_back({nullptr, pages.offset}, pages.size, pages_of(pages.segment)->range());
}

void SegmentTable::remap(const Pages& to, const Pages& from) {
  const Lock lock = lock_if_called_directly();
  const PageTable& target = require_pages(to, PageState::absent);
  const PageTable& source = require_pages(from, PageState::resident);
  if (to.size != from.size || target.page() != source.page())
    throw Error(ErrorCode::policy_failure, "the policy asked to remap pages to others of another size");
  if (!target.are_all(PageState::absent, to.offset, to.size)) {
    // The pages must not take the place of the mappings that keep their neighbours' contents.
    passer_->take_memory_of(from);
    unmap(from);
    if (make_resident(to, 0)) return;
    throw OutOfMemory("out of memory: the backend has refused pages that it had just got back", {to.size});
  }
  set_state(from, PageState::absent);
  ask_backend([&](Backend& /*backend*/) {
    target.range()->remap(to.offset, *source.range(), from.offset, to.size, last_user());
  });
  set_state(to, PageState::resident);
  pageable_.note_vacated({to.size, to.offset, to.segment});  // The block may take only a part of them.
  remapped_bytes_ += to.size;
}

bool SegmentTable::move(const Pages& to, const Pages& from) {
  PageTable& target = require_pages(to, PageState::absent);
  const PageTable& source = require_pages(from, PageState::resident);
  assert(to.size == from.size && target.page() == source.page());
  const bool has_moved = ask_backend([&](Backend& /*backend*/) {
    return target.range()->move(to.offset, *source.range(), from.offset, to.size);
  });
  if (!has_moved) return false;
  source.for_each_row_of_pieces(from, [&](const Pages& row, std::size_t piece) {
    target.join({to.segment, to.offset + (row.offset - from.offset), row.size}, piece);
  });
  set_state(from, PageState::absent);
  set_state(to, PageState::resident);
  remapped_bytes_ += to.size;
  return true;
}

template <class Visitor>
void SegmentTable::for_each_owned(const SegmentOwner& owner, PageState state, Visitor visit) const {
  for (SegmentId id = 0; id < entries_.size(); ++id) {
    if (owner_of(id) != &owner) continue;
    pages_of(id)->for_each_run(state, {id, 0, entries_[id].segment.size},
                               [&](std::size_t offset, std::size_t bytes) {
                                 visit(Pages{id, offset, bytes});
                               });
  }
}

void SegmentTable::put_away(const SegmentOwner& owner) noexcept {
  for_each_owned(owner, PageState::resident,
                 [&](const Pages& run) { take_memory_from(run, PageState::away); });
}

void SegmentTable::leave_to_keeper(const Pages& page) {
  PageTable& table = *pages_of(page.segment);
  const bool is_real = pageable_.memory() != nullptr;
  if (table.are_all(PageState::resident, page.offset, page.size))
    return is_real ? set_state(page, PageState::away) : take_memory_from(page, PageState::away);
  if (is_real &&
      !ask_backend([&](Backend& /*backend*/) { return table.range()->map(page.offset, page.size); }))
    throw OutOfMemory("out of memory: the process is at a limit on its addresses or its data", {page.size});
  table.set(page, PageState::away);
}

bool SegmentTable::bring_back(const SegmentOwner& owner) {
  backend_refused_ = false;
  bool goes_on = away_bytes(owner) <= unreserved_bytes();
  for_each_owned(owner, PageState::away, [&](const Pages& run) {
    // The same pieces, which the policy counts on, and which take the fewest calls.
    pages_of(run.segment)->for_each_row_of_pieces(run, [&](const Pages& row, std::size_t piece) {
      goes_on = goes_on && make_resident(row, piece);
    });
  });
  return goes_on;
}

std::size_t SegmentTable::away_bytes(const SegmentOwner& owner) const noexcept {
  std::size_t bytes = 0;
  for_each_owned(owner, PageState::away, [&](const Pages& run) { bytes += run.size; });
  return bytes;
}

std::size_t SegmentTable::page() const noexcept {
  std::size_t largest = 0;
  for (const std::unique_ptr<PageTable>& table : page_tables_)
    largest = std::max(largest, table != nullptr ? table->page() : 0);
  return largest;
}

PageTable& SegmentTable::require_pages(const Pages& pages, PageState state) const {
  PageTable* const table = pages_of(pages.segment);
  const std::size_t size = table != nullptr ? entries_[pages.segment].segment.size : 0;
  const char* fault = nullptr;
  if (pages.size == 0 || pages.offset >= size || pages.size > size - pages.offset) {
    fault = "are not inside a paged segment";
  } else if ((pages.offset | pages.size) % table->page() != 0) {
    fault = "are not whole pages";
  } else if (state == PageState::absent && owner_of(pages.segment) == nullptr
                 ? table->has_resident(pages)
                 : !table->are_all(state, pages.offset, pages.size)) {
    fault = state == PageState::resident ? "are not all mapped" : "are mapped already";
  } else {
    return *table;
  }
  throw Error(ErrorCode::policy_failure, "the policy named " + std::to_string(pages.size) +
                                             " bytes at offset " + std::to_string(pages.offset) +
                                             " of segment " + std::to_string(pages.segment) + ", which " +
                                             fault);
}

}  // namespace berth::detail
