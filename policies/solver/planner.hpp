#pragma once

#include <deque>
#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "policies/solver/improver.hpp"

namespace berth::detail {

/// The solver, as tasks. Its arguments must outlive it, and the buffers must be sound.
class Planner {
 public:
  Planner(Pace& pace, std::span<const PlanBuffer> buffers, FixedOffsets fixed)
      : pace_(pace), buffers_(buffers), fixed_(fixed) {}

  /// Makes a first plan, with work in proportion to the buffers.
  Task start();
  /// Betters the plan until it is within `capacity` or cannot be, the pace is spent, or `goes_on` says no.
  /// That is asked before each turn, and within the long ones of the exact search.
  Task search(std::optional<std::size_t> capacity, const std::function<bool()>& goes_on);
  /// Gives up the plan, by buffer, and all its memory.
  Task finish(std::vector<std::size_t>& offsets);

  /// Of the plan so far.
  [[nodiscard]] std::size_t height() const noexcept { return height_; }
  [[nodiscard]] std::size_t peak_live_bytes() const noexcept { return split_.peak_live_bytes; }
  /// No plan is lower.
  [[nodiscard]] std::size_t least_height() const noexcept { return least_; }

 private:
  [[nodiscard]] static bool is_lower(const Improver* one, const Improver* other) noexcept {
    return one->height() < other->height();
  }

  Pace& pace_;
  std::span<const PlanBuffer> buffers_;
  FixedOffsets fixed_;
  Split split_;
  std::deque<Improver> improvers_;
  std::vector<Improver*> tallest_first_;  ///< A heap. Only the tallest problem is worth any work.
  std::size_t least_ = 0;
  std::size_t height_ = 0;
};

}  // namespace berth::detail
