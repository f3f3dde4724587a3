#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>
#include <utility>

#include <berth/backend.hpp>
#include <berth/placement.hpp>

#include "core/internal/page_set.hpp"

namespace berth::detail {

enum class PageState : std::uint8_t {
  absent,    ///< It has addresses alone.
  resident,  ///< It has memory, and counts against the capacity.
  /// Its contents are in a tier. In a pool that is asleep, it is still mapped to the policy, and a wake makes
  /// it resident. In the default pool it has been spilled in place, and the policy may map it.
  away,
};

/// The addresses of one paged segment, the state of each of its pages, and which of them form pieces.
class PageTable {
 public:
  /// All pages start absent.
  PageTable(std::shared_ptr<PagedRange> range, std::size_t bytes, std::size_t page)
      : range_(std::move(range)),
        bytes_(bytes),
        mapped_(bytes, page),
        resident_(mapped_),
        away_(mapped_),
        joined_(mapped_) {}

  [[nodiscard]] const std::shared_ptr<PagedRange>& range() const noexcept { return range_; }
  [[nodiscard]] std::size_t page() const noexcept { return mapped_.page(); }

  /// Whether every page that these bytes touch has the state.
  [[nodiscard, gnu::always_inline]] bool are_all(PageState state, std::size_t offset,
                                                 std::size_t bytes) const noexcept {
    return state == PageState::absent ? !mapped_.meets(offset, bytes) : set_for(state).covers(offset, bytes);
  }
  [[nodiscard]] bool has_resident(const Pages& pages) const noexcept {
    return resident_.meets(pages.offset, pages.size);
  }
  void set(const Pages& pages, PageState state) noexcept {
    mapped_.assign(pages.offset, pages.size, state != PageState::absent);
    resident_.assign(pages.offset, pages.size, state == PageState::resident);
    away_.assign(pages.offset, pages.size, state == PageState::away);
    if (state == PageState::absent) joined_.assign(pages.offset, pages.size, false);
  }
  /// Calls `visit(offset, bytes)` for each longest run of pages with the state, within `part`. It may change
  /// that run.
  template <class Visitor>
  void for_each_run(PageState state, const Pages& part, Visitor visit) const {
    set_for(state).for_each_run(state != PageState::absent, part.offset, part.offset + part.size, visit);
  }

  /// Notes that these pages are pieces of `piece` bytes, of which the last may be shorter.
  void join(const Pages& pages, std::size_t piece) noexcept {
    for (std::size_t at = 0; piece > page() && at + page() < pages.size; at += piece)
      joined_.assign(pages.offset + at + page(), std::min(piece, pages.size - at) - page(), true);
  }
  /// The first offset from `offset` on that is inside no page or piece.
  [[nodiscard]] std::size_t next_border(std::size_t offset) const noexcept {
    offset = align_up(offset, page());
    return offset < bytes_ ? joined_.first(false, offset, bytes_) : offset;
  }
  /// The whole pages and pieces among these bytes. It may be empty.
  [[nodiscard]] Pages whole_within(const Pages& part) const noexcept {
    const std::size_t begin = next_border(part.offset);
    std::size_t end = std::max(begin, align_down(part.offset + part.size, page()));
    while (end > begin && joined_.meets(end, 1)) end -= page();
    return {part.segment, begin, end - begin};
  }
  /// Calls `visit(run, piece)` for each row of equal pieces among some whole ones. A page counts as a piece.
  template <class Visitor>
  void for_each_row_of_pieces(const Pages& pages, Visitor visit) const {
    for (std::size_t at = pages.offset, end = at + pages.size; at < end;) {
      const std::size_t begin = at;
      const std::size_t piece = next_border(at + 1) - at;
      while (at < end && next_border(at + 1) == at + piece) at += piece;
      visit(Pages{pages.segment, begin, at - begin}, piece);
    }
  }

 private:
  [[nodiscard]] const PageSet& set_for(PageState state) const noexcept {
    if (state == PageState::absent) return mapped_;
    return state == PageState::resident ? resident_ : away_;
  }

  std::shared_ptr<PagedRange> range_;
  std::size_t bytes_;
  PageSet mapped_;  ///< Resident or away.
  PageSet resident_;
  PageSet away_;
  PageSet joined_;  ///< The pages of pieces, but for the first of each.
};

}  // namespace berth::detail
