#pragma once

#include <cstddef>
#include <cstdint>
#include <utility>

#include <berth/placement.hpp>

namespace berth::detail {

/// A stretch of a segment, or the wall that opens one. A block's `Placement::cookie` points at its Range.
struct Range {
  enum class Kind : std::uint8_t {
    spare,  ///< The record is not in use.
    wall,   ///< Empty, at offset 0. It closes the segment before it, so every other range has two neighbours.
    block,
    hole,     ///< Never next to another hole.
    vacated,  ///< Left by a move whose copy is still running: only later moves may use it.
    lease,    ///< A block in which another space has its ranges, between two walls.
  };

  explicit Range(std::uint32_t /*number*/ = 0) noexcept {}

  [[nodiscard]] static Range& of(const Placement& placement) noexcept {
    return *reinterpret_cast<Range*>(placement.cookie);
  }
  [[nodiscard]] std::uintptr_t cookie() const noexcept { return reinterpret_cast<std::uintptr_t>(this); }
  [[nodiscard]] Placement placement() const noexcept { return {size, offset, segment, cookie()}; }
  [[nodiscard]] std::size_t end() const noexcept { return offset + size; }

  /// The neighbours in address order.
  [[nodiscard]] Range& before() const noexcept { return *before_; }
  [[nodiscard]] Range& after() const noexcept { return *after_; }
  static void join(Range& first, Range& second) noexcept {
    first.after_ = &second;
    second.before_ = &first;
  }
  void enter_before(Range& next) noexcept {
    join(next.before(), *this);
    join(*this, next);
  }
  void leave_order() const noexcept { join(before(), after()); }

  std::size_t offset = 0;
  std::size_t size = 0;
  SegmentId segment = 0;
  std::uint16_t size_class = 0;  ///< Of a hole, with a mark; see `HoleIndex`.
  Kind kind = Kind::spare;
  std::uint8_t home = 0;  ///< Which space's `RangeStore` the record belongs to.
  // The kind says which of these it has.
  union {
    Range* next_peer = nullptr;  ///< Of a hole, a vacated range or a spare.
    BlockId block;
    Range* opening;  ///< Of a lease, as is `closing`.
    Range* lease;    ///< Of those two walls. Null for any other.
  };
  union {
    /// Of a block, on its space's clock, and 0 for a wall. Read beside another kind, it means very young.
    std::uint64_t birth = 0;
    Range* previous_peer;
    Range* closing;
  };

 private:
  Range* before_ = this;
  Range* after_ = this;
};

static_assert(sizeof(Range) == 56);

/// The holes of one size class, or the vacated ranges, in a circle from the newest. Most have one or none.
class RangePeers {
 public:
  [[nodiscard]] Range* first() const noexcept { return first_; }
  /// Null after the last.
  [[nodiscard]] Range* after(const Range& range) const noexcept {
    return range.next_peer != first_ ? range.next_peer : nullptr;
  }

  /// Returns whether it was empty.
  [[gnu::always_inline]] bool add(Range& range) noexcept {
    Range* const next = std::exchange(first_, &range);
    if (next == nullptr) [[likely]] {
      join(range, range);
      return true;
    }
    join(*next->previous_peer, range);
    join(range, *next);
    return false;
  }
  /// Returns whether it is empty now.
  [[gnu::always_inline]] bool remove(const Range& range) noexcept {
    Range* const next = range.next_peer;
    if (next == &range) [[likely]] {
      first_ = nullptr;
      return true;
    }
    join(*range.previous_peer, *next);
    first_ = first_ == &range ? next : first_;
    return false;
  }
  void move_to_back(Range& range) noexcept {
    if (remove(range)) return void(add(range));
    join(*first_->previous_peer, range);
    join(range, *first_);
  }
  /// They go in front of this one's own.
  void take_all_of(RangePeers& other) noexcept {
    Range* const added = std::exchange(other.first_, nullptr);
    if (first_ == nullptr) first_ = added;
    if (first_ == added || added == nullptr) return;
    Range& last = *added->previous_peer;
    join(*first_->previous_peer, *added);
    join(last, *first_);
    first_ = added;
  }

 private:
  static void join(Range& first, Range& second) noexcept {
    first.next_peer = &second;
    second.previous_peer = &first;
  }

  Range* first_ = nullptr;
};

}  // namespace berth::detail
