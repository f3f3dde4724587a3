#pragma once

#include <boost/intrusive/list.hpp>

#include <cstddef>
#include <cstdint>

#include <berth/placement.hpp>

namespace berth::detail {

using RangeHook =
    boost::intrusive::list_member_hook<boost::intrusive::link_mode<boost::intrusive::normal_link>>;

/// A stretch of a segment, or the wall that opens one. A block's `Placement::cookie` points at its Range.
struct alignas(64) Range {
  enum class Kind : std::uint8_t {
    spare,  ///< The record is not in use.
    wall,   ///< Empty, at offset 0. It closes the segment before it, so every other range has two neighbours.
    block,
    hole,     ///< Never next to another hole.
    vacated,  ///< Left by a move whose copy is still running: only later moves may use it.
  };

  explicit Range(std::uint32_t /*index*/ = 0) noexcept {}

  [[nodiscard]] static Range& of(const Placement& placement) noexcept {
    return *reinterpret_cast<Range*>(placement.cookie);
  }
  [[nodiscard]] std::uintptr_t cookie() const noexcept { return reinterpret_cast<std::uintptr_t>(this); }
  [[nodiscard]] Placement placement() const noexcept { return {size, offset, segment, cookie()}; }
  [[nodiscard]] std::size_t end() const noexcept { return offset + size; }

  /// The neighbours in address order.
  [[nodiscard]] Range& before() const noexcept;
  [[nodiscard]] Range& after() const noexcept;

  RangeHook order_hook;
  RangeHook peer_hook;  ///< Among the holes of one size class, or among the vacated ranges.
  std::size_t offset = 0;
  std::size_t size = 0;
  std::uint32_t birth = 0;  ///< Of a block, on its space's clock.
  BlockId block = 0;
  SegmentId segment = 0;
  std::uint16_t size_class = 0;  ///< Of a hole.
  Kind kind = Kind::spare;
};

static_assert(sizeof(Range) == 64);

template <RangeHook Range::*Hook>
using RangeList = boost::intrusive::list<Range, boost::intrusive::member_hook<Range, RangeHook, Hook>,
                                         boost::intrusive::constant_time_size<false>>;
using RangeOrder = RangeList<&Range::order_hook>;
using RangePeers = RangeList<&Range::peer_hook>;

inline Range& Range::before() const noexcept {
  return *std::prev(RangeOrder::s_iterator_to(*this)).unconst();
}
inline Range& Range::after() const noexcept { return *std::next(RangeOrder::s_iterator_to(*this)).unconst(); }

}  // namespace berth::detail
