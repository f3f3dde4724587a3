#pragma once

#include <cstddef>

#include <berth/policy.hpp>

namespace berth::detail {

/// What the core may ask of Berth's own policy for pages, beyond `Policy`.
class PagedPlacer : public Policy {
 public:
  /// Null for any other policy, and for this one behind a guard.
  [[nodiscard]] static PagedPlacer* of(Policy& policy) noexcept {
    return dynamic_cast<PagedPlacer*>(&policy);
  }

  [[nodiscard]] virtual std::size_t page() const noexcept = 0;
  /// Blocks up to this size have pages apart.
  [[nodiscard]] virtual std::size_t largest_small() const noexcept = 0;
  /// As `place`, at this very offset. Returns none unless those bytes are free, and their pages mapped.
  [[nodiscard]] virtual std::optional<Placement> place_at(const Request& request, SegmentId segment,
                                                          std::size_t offset) = 0;
  /// As `grow`, but it maps no page. The core puts all the block's pages away next.
  [[nodiscard]] virtual std::optional<Placement> place_without_memory(const Request& request) = 0;
  /// The core has taken these whole pages and pieces from under a block, which it releases or spills.
  virtual void forget(const Pages& pages) noexcept = 0;
  /// Maps those of a block's pages that are not, and returns whether it could.
  [[nodiscard]] virtual bool back(const Pages& pages) = 0;
  /// O(holes that have idle pages).
  [[nodiscard]] virtual std::size_t idle_bytes() = 0;
  /// As `trim`, but it forgets nothing of the program's steps.
  virtual void release_idle(std::size_t bytes) = 0;
  /// While this is set, it neither unmaps nor remaps an idle page.
  virtual void keep_pages(bool keeps) noexcept = 0;
};

}  // namespace berth::detail
