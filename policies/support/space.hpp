#pragma once

#include <algorithm>
#include <cassert>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include <berth/placement.hpp>

#include "policies/support/hole_index.hpp"
#include "policies/support/range_store.hpp"

namespace berth::detail {

/// Segments cut into blocks and holes, with O(1) splitting and merging.
///
/// A block goes into the best-fitting hole, at the end beside the *older* neighbour, a wall being oldest.
/// The younger neighbour is the likelier to be freed soon, and then merges with what is left of the hole.
class Space {
 public:
  enum class End : std::uint8_t { older, low };

  /// Where a block could go.
  struct Spot {
    Range* hole = nullptr;  ///< Null if nowhere.
    std::size_t offset = 0;
  };

  explicit Space(const SegmentSource& source) : Space(source.alignment(), source.capacity()) {}
  Space(std::size_t alignment, std::size_t largest_segment);
  Space(const Space&) = delete;
  Space& operator=(const Space&) = delete;

  /// After this, a space of `segments` segments and up to `blocks` blocks makes no heap call.
  void preallocate(std::size_t blocks, std::size_t segments);

  /// Adds a segment as one hole and returns its wall, or gives it back and throws `std::bad_alloc`.
  const Range& add_segment(const Segment& segment, SegmentSource& source);
  /// The segment must be idle.
  void remove_segment(SegmentId segment) noexcept;
  [[nodiscard]] const Segment& segment(SegmentId id) const noexcept { return segments_[id].segment; }
  [[nodiscard]] const Range& wall_of(SegmentId id) const noexcept { return *segments_[id].wall; }
  /// All ranges are in one circle.
  [[nodiscard]] const Range& any_range() const noexcept { return last_wall_; }
  /// With those of its tenants.
  [[nodiscard]] std::size_t range_count() const noexcept;
  [[nodiscard]] bool has_segment(SegmentId id) const noexcept {
    return id < segments_.size() && segments_[id].wall != nullptr;
  }
  [[nodiscard]] static bool spans_its_segment(const Range& range) noexcept {
    return range.before().kind == Range::Kind::wall && range.after().kind == Range::Kind::wall;
  }

  /// Visits each segment with the wall that opens it, by id.
  template <class Visitor>
  void for_each_segment(Visitor visit) const {
    for (const Member& member : segments_) {
      if (member.wall != nullptr) visit(member.segment, std::as_const(*member.wall));
    }
  }

  [[nodiscard, gnu::always_inline]] std::optional<Placement> place(const Request& request) {
    return place(request, [](const Range& /*hole*/) { return false; });
  }

  /// Returns none also if the best-fitting hole `is_spared`.
  template <class Predicate>
  [[nodiscard, gnu::always_inline]] std::optional<Placement> place(const Request& request,
                                                                   Predicate is_spared) {
    const Spot spot = find<End::older>(request);
    if (spot.hole == nullptr || (is_spared(*spot.hole) && request.alignment == alignment_))
      return std::nullopt;
    return take(spot, request).placement();
  }

  /// The two halves of `place`. Any spot inside a hole may be taken, but only right after a `find`.
  template <End Preferred>
  [[nodiscard, gnu::always_inline]] Spot find(const Request& request) {
    ranges_.reserve(spare_wanted_);
    if (request.alignment > alignment_) [[unlikely]] {
      return find_aligned(request, Preferred);
    }
    Range* const hole = holes_.best_fit(request.size);
    if (hole == nullptr) return {};
    if (Preferred == End::low || prefers_low_end(*hole)) return {hole, hole->offset};
    return {hole, hole->offset + align_down(hole->size - request.size, alignment_)};
  }

  [[gnu::always_inline]] Range& take(const Spot& spot, const Request& request) noexcept {
    Range& hole = *spot.hole;
    const std::size_t size = request.size;
    const std::size_t left = hole.size - size;
    assert(hole.offset <= spot.offset && spot.offset + size <= hole.end());
    Range* block = &hole;
    if (left == 0) {
      holes_.erase(hole);
      hole.kind = Range::Kind::block;
    } else if (spot.offset == hole.offset) {
      block = &link(hole, Range::Kind::block, hole.segment, spot.offset, size);
      hole.offset += size;
      holes_.set_size(hole, left);
    } else {
      block = &link(hole.after(), Range::Kind::block, hole.segment, spot.offset, size);
      if (spot.offset + size != hole.end()) [[unlikely]] {
        cut_in_two(hole, *block);
      } else {
        holes_.set_size(hole, left);
      }
    }
    block->birth = ++clock_;
    block->block = request.block;
    used_bytes_ += size;
    if (used_bytes_ > peak_used_bytes_) [[unlikely]] {
      peak_used_bytes_ = used_bytes_;
    }
    return *block;
  }

  /// The lowest and the highest offset for a request in a hole, if it fits.
  [[nodiscard]] std::optional<std::pair<std::size_t, std::size_t>> ends_for(
      const Range& hole, const Request& request) const noexcept;
  [[nodiscard]] HoleIndex& holes() noexcept { return holes_; }
  [[nodiscard]] const HoleIndex& holes() const noexcept { return holes_; }

  /// Returns the hole that the block has become a part of.
  [[gnu::always_inline]] Range& release(Range& block) noexcept {
    assert(block.kind == Range::Kind::block);
    used_bytes_ -= block.size;
    return make_hole(block);
  }

  /// Grows a block into the hole after it, or shrinks it.
  [[nodiscard]] std::optional<Placement> resize(Range& block, std::size_t size);

  /// Moves a block's record, if the destination is free or vacated. `move.to.cookie` must point at a range
  /// just before the destination, which saves searching for it. The old place stays vacated until
  /// `end_moves`.
  [[nodiscard]] std::optional<Placement> begin_move(const Move& move);
  void end_moves(std::span<const Move> moves, std::size_t copied) noexcept;

  // A *tenant* is a space that stands inside blocks of this one, for another thread; see `Tenant`. Its
  // records go back to it when they are spare, so that two threads' records never share a cache line.

  void add_tenant(Space& tenant);
  /// A tenant calls these two, with a block of the whole space.
  void add_lease(Range& lease);
  [[nodiscard]] bool end_lease_if_idle(Range& lease) noexcept;
  /// Puts the ranges in each of a tenant's leases in the place of that lease.
  void take_over(Space& tenant) noexcept;

  /// The longest run of holes and cached blocks, here or in a tenant. It skips other spaces' blocks.
  [[nodiscard]] std::size_t largest_free(const BlockView& blocks) const {
    return largest_free(
        blocks, [](const Pages& stretch) { return stretch.size; }, unlimited);
  }
  /// The same, where only `usable` bytes in a row of each count; see `HoleIndex::largest`.
  [[nodiscard]] std::size_t largest_free(const BlockView& blocks,
                                         const std::function<std::size_t(const Pages&)>& usable,
                                         std::size_t most_if_set_aside) const;
  /// Throws `Error` with `policy_failure` unless the ranges are as described here, and the blocks are `held`.
  void verify(std::span<const Placement> held) const;
  /// The same for spaces that have these blocks between them.
  static void verify_each(std::span<const Space> spaces, std::span<const Placement> held);
  [[nodiscard]] std::size_t alignment() const noexcept { return alignment_; }
  [[nodiscard]] std::size_t peak_used_bytes() const noexcept { return peak_used_bytes_; }
  [[nodiscard]] std::size_t total_bytes() const noexcept { return total_bytes_; }
  [[nodiscard]] std::size_t free_bytes() const noexcept { return total_bytes_ - used_bytes_; }

 private:
  struct Member {
    Segment segment;
    Range* wall = nullptr;
  };

  /// The most new ranges that one placement or one move needs.
  static constexpr std::size_t ranges_per_step = 2;

  [[nodiscard]] static bool prefers_low_end(const Range& hole) noexcept {
    return hole.before().birth <= hole.after().birth;
  }

  /// Links a new range in front of `next`.
  [[gnu::always_inline]] Range& link(Range& next, Range::Kind kind, SegmentId segment, std::size_t offset,
                                     std::size_t size) noexcept {
    Range& range = ranges_.take();
    range.offset = offset;
    range.size = size;
    range.segment = segment;
    range.kind = kind;
    range.enter_before(next);
    return range;
  }

  [[gnu::always_inline]] void unlink(Range& range) noexcept {
    range.leave_order();
    if (ranges_.is_home_of(range)) [[likely]] {
      return ranges_.put_back(range);
    }
    tenants_[range.home - 1U]->ranges_.put_back(range);
  }

  [[gnu::always_inline]] Range& make_hole(Range& range) noexcept {
    Range* hole = &range.before();
    Range& after = range.after();
    std::size_t added = range.size;
    if (hole->kind != Range::Kind::hole) {
      if (after.kind != Range::Kind::hole) {
        range.kind = Range::Kind::hole;
        holes_.insert(range);
        return range;
      }
      hole = &after;
      hole->offset = range.offset;
    } else if (after.kind == Range::Kind::hole) {
      added += after.size;
      holes_.erase(after);
      unlink(after);
    }
    holes_.set_size(*hole, hole->size + added);
    unlink(range);
    return *hole;
  }

  /// Makes a hole of what lies after a block that has been linked in behind `hole`.
  void cut_in_two(Range& hole, const Range& block) noexcept;
  void remove_idle(Range& wall) noexcept;
  void join_holes_at(Range& second) noexcept;
  [[nodiscard]] Spot find_aligned(const Request& request, End preferred) noexcept;
  [[nodiscard]] bool relocate(Range& block, const Placement& to, Range& anchor,
                              std::size_t most_steps) noexcept;
  /// Links `block` in over the free ranges that cover it, of which `first` is the first.
  void insert_into_free(Range& first, Range& block) noexcept;
  /// Enters a hole or a vacated range in its list, or takes it out.
  void file(Range& range) noexcept;
  void unfile(Range& range) noexcept;

  std::size_t spare_wanted_ = ranges_per_step;  ///< More while moves are open, so that undoing cannot fail.
  std::size_t alignment_;
  std::size_t used_bytes_ = 0;
  std::size_t peak_used_bytes_ = 0;
  std::uint64_t clock_ = 0;
  HoleIndex holes_;
  RangeStore ranges_;
  RangePeers vacated_;
  std::vector<Member> segments_;  ///< By id.
  std::vector<Space*> tenants_;
  std::size_t total_bytes_ = 0;
  Range last_wall_;  ///< It closes the circle of all ranges.
};

}  // namespace berth::detail
