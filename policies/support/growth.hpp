#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <vector>

#include <berth/placement.hpp>

#include "policies/support/space.hpp"

namespace berth::detail {

/// Adds segments to some spaces as they are needed, and releases idle ones: those that hold no block.
class Growth {
 public:
  /// Segments come in multiples of this: a huge page on the host, and a page on a CUDA device.
  static constexpr std::size_t granule = 2_MiB;
  /// The largest segment that is made for several blocks. A larger one was made for a single block.
  static constexpr std::size_t largest_shared = 64_MiB;

  Growth(SegmentSource& source, std::span<Space> spaces) noexcept : source_(source), spaces_(spaces) {}

  /// Places a block in a new segment.
  [[nodiscard]] std::optional<Placement> grow(Space& space, const Request& request);

  /// Releases at least `bytes` if that much is idle, and as little more as it can.
  void release_idle(std::size_t bytes);
  /// Releases idle segments until no more than `bytes` are left in them.
  void limit_idle(std::size_t bytes);
  /// Keeps a workload whose sizes creep upwards from piling up segments that are just too small. The limit is
  /// twice the peak in use, which leaves a repeated step what it needs.
  void limit_idle_by_peak();
  [[nodiscard]] std::size_t idle_bytes() const noexcept;

 private:
  [[nodiscard]] static std::size_t preferred_size(const Space& space, std::size_t block_size) noexcept;
  /// O(segments).
  template <class Visitor>
  void for_each_idle(Visitor visit) const;

  SegmentSource& source_;
  std::span<Space> spaces_;
};

/// Takes all of the capacity, in as few segments as the backend allows. Throws `OutOfMemory`.
[[nodiscard]] std::vector<Segment> acquire_whole_capacity(SegmentSource& source);

}  // namespace berth::detail
