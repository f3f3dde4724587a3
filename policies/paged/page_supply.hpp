#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "core/internal/core_source.hpp"
#include "core/internal/page_set.hpp"
#include "policies/support/space.hpp"

namespace berth::detail {

/// Knows which pages under some spaces are mapped, and gets memory for those that are not. Pages may be
/// mapped as *pieces* of several, which come and go whole. A page or a piece is *idle* if it is mapped and
/// wholly inside a hole. Idle ones are looked for when needed, so a free does nothing here. A hole that has
/// none is set aside, and not looked at again until it changes.
class PageSupply {
 public:
  /// Where a block's missing pages come from.
  enum class Way : std::uint8_t {
    idle_first,
    new_first,
    new_in_pieces,  ///< As `new_first`, in large pieces, and a little beyond the block.
    new_at_once,    ///< For a request that is unlikely to fit, so that a refusal costs one call.
  };

  PageSupply(SegmentSource& source, std::span<Space> spaces, std::size_t page) noexcept
      : source_(source), core_source_(CoreSource::of(source)), spaces_(spaces), page_(page) {}

  /// Gives a space more addresses, of which `least_bytes` in a row will do. Returns false if there are none.
  [[nodiscard]] bool extend(Space& space, std::size_t least_bytes, std::size_t preferred_bytes);

  [[nodiscard, gnu::always_inline]] bool backs(SegmentId segment, std::size_t offset,
                                               std::size_t bytes) const noexcept {
    return segments_[segment].mapped.covers(offset, bytes);
  }
  /// The most bytes in a row that are free and mapped.
  [[nodiscard]] std::size_t largest_free(const BlockView& blocks) const;
  /// The bytes of the pages under a block that are not mapped.
  [[nodiscard]] std::size_t missing(SegmentId segment, std::size_t offset, std::size_t bytes) const;
  /// The bytes of the pages that a block at this spot would be alone on, or that lack memory.
  [[nodiscard]] std::size_t cost_of(const Space::Spot& spot, std::size_t bytes) const;
  [[nodiscard]] bool would_use_idle_piece(const Space::Spot& spot, std::size_t bytes) const noexcept;

  [[nodiscard]] bool has_costly_pages() const noexcept {
    return core_source_ != nullptr && core_source_->has_costly_pages();
  }
  [[nodiscard]] std::size_t mapped_bytes() const noexcept { return mapped_bytes_; }
  /// The new pages that the capacity has room for.
  [[nodiscard]] std::size_t room() const noexcept;
  /// Those of them that the backend is likely to give. It may call the backend.
  [[nodiscard]] std::size_t likely_room();
  /// It stops counting at `enough`.
  [[nodiscard]] std::size_t idle_bytes(std::size_t enough);

  /// Maps the pages under a block, and returns whether it could.
  [[nodiscard]] bool back(const Range& block, Way way, std::size_t likely_room);
  /// Unmaps at least `bytes` of idle pages, or all.
  void release_idle(std::size_t bytes);
  void release_idle_pieces();
  /// For pages that have gone with no call of this one's.
  void forget(const Pages& pages) noexcept;
  /// While this is set, no page counts as idle.
  void keep_idle_pages(bool keeps) noexcept { keeps_idle_pages_ = keeps; }
  [[nodiscard]] bool keeps_idle_pages() const noexcept { return keeps_idle_pages_; }

 private:
  struct SegmentPages {
    PageSet mapped;
    PageSet joined;       ///< The pages of pieces, but for the first of each.
    std::size_t end = 0;  ///< No page has ever been mapped from here on.
  };

  /// The part of a hole whose pages and pieces no block touches. It may be empty.
  [[nodiscard]] Pages untouched_part(const Range& hole) const noexcept;
  /// Calls `visit` for each run of idle pages, from the largest hole down, while it returns true. It gives up
  /// after `most_vain` holes that have none.
  template <class Visitor>
  void for_each_idle(Visitor visit, std::size_t most_vain = unlimited);
  template <class Visitor>
  void for_each_mapped(const Pages& part, Visitor visit) const {
    const SegmentPages& pages = segments_[part.segment];
    pages.mapped.for_each_run(true, part.offset, std::min(part.offset + part.size, pages.end), visit);
  }

  // These take the pages that they have mapped off the front of `wanted`.
  void take_new(Pages& wanted, std::size_t bytes, std::size_t piece);
  void take_pieces(Pages& wanted, const Range& block, std::size_t likely_room);
  void take_idle(Pages& wanted, std::size_t most_vain);
  void note_mapped(Pages& wanted, std::size_t bytes) noexcept;

  void unmap(const Pages& pages);

  SegmentSource& source_;
  CoreSource* core_source_;  ///< Null if there can be no pieces.
  std::span<Space> spaces_;
  std::size_t page_;
  std::vector<SegmentPages> segments_;  ///< By id.
  std::size_t mapped_bytes_ = 0;
  mutable std::size_t most_mapped_if_set_aside_ = 0;  ///< Bytes in a row, in any one hole.
  bool has_had_pieces_ = false;
  bool keeps_idle_pages_ = false;
};

}  // namespace berth::detail
