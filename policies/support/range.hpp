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
  std::uint16_t size_class = 0;  ///< Of a hole.
  Kind kind = Kind::spare;
  std::uint8_t home = 0;  ///< Which space's `RangeStore` the record belongs to.
  // The kind says which of these it has.
  union {
    Range* next_peer = nullptr;  ///< Of a hole, a vacated range or a spare.
    BlockId block;
    Range* opening;  ///< Of a lease, as is `closing`.
    Range* lease;    ///< Of those two walls.
  };
  union {
    Range** peer_link = nullptr;
    std::uint32_t birth;  ///< Of a block, on its space's clock.
    Range* closing;
  };

 private:
  Range* before_ = this;
  Range* after_ = this;
};

static_assert(sizeof(Range) == 56);

/// The holes of one size class, or the vacated ranges, newest first.
class RangePeers {
 public:
  RangePeers() noexcept = default;
  RangePeers(const RangePeers&) = delete;
  RangePeers& operator=(const RangePeers&) = delete;
  ~RangePeers() = default;

  [[nodiscard]] Range* first() const noexcept { return first_; }

  [[gnu::always_inline]] void add(Range& range) noexcept {
    link_to(first_) = &range.next_peer;
    range.next_peer = first_;
    range.peer_link = &first_;
    first_ = &range;
  }
  [[gnu::always_inline]] void remove(const Range& range) noexcept {
    link_to(range.next_peer) = range.peer_link;
    *range.peer_link = range.next_peer;
  }
  void take_all_of(RangePeers& other) noexcept {
    if (other.first_ == nullptr) return;
    other.first_->peer_link = last_link_;
    *last_link_ = std::exchange(other.first_, nullptr);
    last_link_ = std::exchange(other.last_link_, &other.first_);
  }

 private:
  /// Where the link to a range is noted. Null stands for the end.
  [[nodiscard]] Range**& link_to(Range* range) noexcept { return range != nullptr ? range->peer_link : last_link_; }

  Range* first_ = nullptr;
  Range** last_link_ = &first_;
};

}  // namespace berth::detail
