#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <span>
#include <utility>
#include <vector>

#include "policies/solver/pace.hpp"
#include "policies/solver/plan_around.hpp"

namespace berth::detail {

/// A buffer that is live in the sections [begin, end).
struct PlanItem {
  std::uint32_t begin = 0;
  std::uint32_t end = 0;
  std::size_t size = 0;
  std::size_t alignment = 1;
  std::size_t buffer = 0;  ///< Its index in the caller's list.

  /// The first offset from `offset` on that it may have.
  [[nodiscard]] std::size_t aligned(std::size_t offset) const noexcept {
    return alignment == 1 ? offset : (offset + alignment - 1) / alignment * alignment;
  }
};

/// Buffers that can be planned apart from all others, in the room from `base` up.
///
/// Time is cut into sections, one for each set of buffers that are live together and are part of no larger
/// set.
struct PlanProblem {
  std::size_t base = 0;
  std::vector<PlanItem> items;     ///< By `begin`.
  std::vector<std::size_t> loads;  ///< The bytes that are live in each section.
  std::size_t lower_bound = 0;     ///< With `base`.
  /// Items, and the offsets that they must have.
  std::vector<std::pair<std::uint32_t, std::size_t>> fixed{};
};

struct Split {
  std::deque<PlanProblem> problems;
  std::vector<std::size_t> offsets;  ///< By buffer, for those that are in no problem.
  std::size_t bottom_height = 0;     ///< Where the highest of those ends.
  std::size_t peak_live_bytes = 0;
};

/// Splits the buffers wherever none is live across a time. One that meets all others of its part loses
/// nothing by going at the bottom, so it gets its offset here, and what is left may split again. A part
/// with a fixed buffer stays whole.
Task split_into_problems(Pace& pace, std::span<const PlanBuffer> buffers, FixedOffsets fixed, Split& split);

}  // namespace berth::detail
