#pragma once

#include <cstdint>
#include <optional>

#include <berth/policy.hpp>

namespace berth::detail {

struct PlanStep {
  MovePlan plan;         ///< It may be empty, and is good only until the policy's next call.
  bool is_last = false;  ///< The next step would begin another rebalance.
};

/// A policy of Berth's own that can plan a rebalance a little at a time, whatever comes between.
class StepPlanner {
 public:
  /// Null for any other policy, and for one behind a guard.
  [[nodiscard]] static StepPlanner* of(Policy& policy) noexcept {
    return dynamic_cast<StepPlanner*>(&policy);
  }

  /// Returns none if there are so few blocks that `plan_compaction` is quick. `version` differs whenever a
  /// block has come or gone.
  [[nodiscard]] virtual std::optional<PlanStep> plan_step(const BlockView& blocks, std::uint64_t version) = 0;
  /// The next step begins a new rebalance.
  virtual void forget_steps() noexcept = 0;
  /// As `plan_hole`, but it may give up where the moves would be many times the request.
  [[nodiscard]] virtual MovePlan plan_cheap_hole(const Request& request, const BlockView& blocks) = 0;

 protected:
  ~StepPlanner() = default;
};

}  // namespace berth::detail
