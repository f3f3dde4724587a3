#pragma once

#include "policies/compacting/planners.hpp"
#include "policies/compacting/stepped_packer.hpp"
#include "policies/support/growth.hpp"
#include "policies/support/space_policy.hpp"

namespace berth::detail {

/// With a capacity it takes all of it up front, so that any two holes can be joined. Without one it grows.
class CompactingPolicy : public SpacePolicy, public StepPlanner {
 public:
  CompactingPolicy(SegmentSource& source, bool auto_rebalance);

  [[nodiscard]] std::optional<Placement> grow(const Request& request) override;
  void trim(std::size_t bytes) override {
    if (grows_) growth_.release_idle(bytes);
  }

  [[nodiscard]] MovePlan plan_compaction(const BlockView& blocks) final;
  [[nodiscard]] std::optional<PlanStep> plan_step(const BlockView& blocks, std::uint64_t version) final;
  void forget_steps() noexcept final { packer_.forget(); }
  [[nodiscard]] MovePlan plan_cheap_hole(const Request& request, const BlockView& blocks) final {
    return detail::plan_hole(space(), request, blocks, sampler_, Effort::cheap);
  }
  [[nodiscard]] MovePlan plan_hole(const Request& request, const BlockView& blocks) final;
  [[nodiscard]] std::optional<Placement> begin_move(const Move& move) final {
    return space().begin_move(move);
  }
  void end_moves(std::span<const Move> moves, std::size_t copied) final { space().end_moves(moves, copied); }

 protected:
  [[nodiscard]] bool grows() const noexcept { return grows_; }
  [[nodiscard]] Growth& growth() noexcept { return growth_; }

 private:
  Refuge refuge_;
  Growth growth_;
  bool grows_;
  bool auto_rebalance_;
  Sampler sampler_;
  SteppedPacker packer_;
};

}  // namespace berth::detail
