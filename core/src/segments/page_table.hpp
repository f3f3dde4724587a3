#pragma once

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
};

/// The addresses of one paged segment, and the state of each of its pages.
class PageTable {
 public:
  /// All pages start absent.
  PageTable(std::shared_ptr<PagedRange> range, std::size_t bytes, std::size_t page)
      : range_(std::move(range)), resident_(bytes, page) {}

  [[nodiscard]] const std::shared_ptr<PagedRange>& range() const noexcept { return range_; }
  [[nodiscard]] std::size_t page() const noexcept { return resident_.page(); }

  /// Whether every page that these bytes touch has the state.
  [[nodiscard]] bool are_all(PageState state, std::size_t offset, std::size_t bytes) const noexcept {
    return state == PageState::resident ? resident_.covers(offset, bytes) : !resident_.meets(offset, bytes);
  }
  void set(const Pages& pages, PageState state) noexcept {
    resident_.assign(pages.offset, pages.size, state == PageState::resident);
  }
  /// Calls `visit(offset, bytes)` for each longest run of pages with the state, within `part`. It may change
  /// that run.
  template <class Visitor>
  void for_each_run(PageState state, const Pages& part, Visitor visit) const {
    resident_.for_each_run(state == PageState::resident, part.offset, part.offset + part.size, visit);
  }

 private:
  std::shared_ptr<PagedRange> range_;
  PageSet resident_;
};

}  // namespace berth::detail
