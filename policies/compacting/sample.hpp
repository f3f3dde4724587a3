#pragma once

#include <cstddef>
#include <vector>

#include "policies/support/space.hpp"

namespace berth::detail {

/// Neighbouring ranges of one segment.
struct RangeRun {
  const Range* first;
  const Range* last;
};

/// The parts of a space that a plan looks at. No range is in two.
struct Sample {
  std::vector<RangeRun> stretches;
  std::vector<const Range*> holes;  ///< More places for blocks to go.
  bool is_whole = false;
};

[[nodiscard]] Sample whole_of(const Space& space);

/// Picks the parts of a large space in which a hole is likely to be opened cheaply: those around its largest
/// holes. Since these may all be between blocks that cannot move, it also walks on through the space.
class Sampler {
 public:
  /// About this many ranges, in stretches that are long enough for a hole of `bytes` if they can be.
  [[nodiscard]] Sample take(const Space& space, const BlockView& blocks, std::size_t bytes,
                            std::size_t ranges);

 private:
  const Range* rover_ = nullptr;  ///< Its record may have been reused.
};

}  // namespace berth::detail
