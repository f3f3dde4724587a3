#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <vector>

#include <berth/placement.hpp>

#include "policies/support/space.hpp"

namespace berth::detail {

/// Adds segments to spaces as they are needed, and releases idle ones: those that hold no block.
class Growth {
 public:
  /// Segments come in multiples of this: a huge page on the host, and a page on a CUDA device.
  static constexpr std::size_t granule = 2_MiB;

  Growth(SegmentSource& source, std::span<Space> spaces) noexcept : source_(source), spaces_(spaces) {}

  /// Places a block in a new segment of `space`.
  [[nodiscard]] std::optional<Placement> grow(Space& space, const Request& request);

  /// Releases at least `bytes` if that much is idle, and as little more as it can.
  void release_idle(std::size_t bytes);
  /// Releases idle segments until no more than `bytes` are left in them.
  void limit_idle(std::size_t bytes);
  /// Keeps a workload whose sizes creep upwards from piling up segments that are just too small. Twice the
  /// peak is more than a repeated step can leave idle and need again.
  void limit_idle_by_peak();
  [[nodiscard]] bool has_idle() const { return !idle_segments().empty(); }

 private:
  struct Idle {
    std::size_t size;
    SegmentId id;
    Space* space;
  };

  /// Smallest first. O(segments).
  [[nodiscard]] std::vector<Idle> idle_segments() const;
  void release(std::vector<Idle> idle, std::size_t bytes);

  SegmentSource& source_;
  std::span<Space> spaces_;
};

}  // namespace berth::detail
