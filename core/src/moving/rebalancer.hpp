#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "core/internal/step_planner.hpp"
#include "core/src/freeing/reclaimer.hpp"
#include "core/src/moving/move_batch.hpp"

namespace berth::detail {

/// Asks the policy for plans and works through them. The caller has the `Mover`'s turn and owns the lock,
/// which is dropped while bytes are copied.
class Rebalancer {
 public:
  Rebalancer(AllocatorLock& lock, const Ledger& ledger, Pool& pool, Reclaimer& reclaimer, Mover& mover,
             MoveBatch batch) noexcept
      : lock_(lock),
        ledger_(ledger),
        pool_(pool),
        reclaimer_(reclaimer),
        mover_(mover),
        batch_(std::move(batch)) {}

  [[nodiscard]] RebalanceResult compact(std::size_t max_bytes, const KnownStream& stream);

  /// Makes the moves that the policy plans for `request`, up to the first that fails.
  /// Returns false if it has no plan that moves at most `max_bytes`.
  [[nodiscard]] bool open_hole(const Request& request, const KnownStream& stream,
                               std::size_t max_bytes = unlimited);

  /// Those whose bytes are being copied just now. This needs no turn.
  [[nodiscard]] std::span<const Move> begun_moves() const noexcept { return batch_.moves(); }

 private:
  struct Run {
    std::size_t max_bytes = unlimited;
    bool lets_others_go = false;  ///< A pin of a spilled block needs the turn.
    bool stop_at_failure = false;
    RebalanceResult result{};
    std::vector<BlockId> pinned{};
  };

  template <class Plan>
  [[nodiscard]] auto plan_as_slow_work(Plan plan);
  /// The policy's next step, or else its whole plan as one.
  [[nodiscard]] PlanStep next_step(bool may_be_partial);
  void adopt(MovePlan plan) noexcept;
  [[nodiscard]] bool has_moves() const noexcept { return next_ < moves_.size(); }
  /// Stops with moves left over if the budget runs out.
  void carry_out(const KnownStream& stream, Run& run);

  AllocatorLock& lock_;
  const Ledger& ledger_;
  Pool& pool_;
  Reclaimer& reclaimer_;
  Mover& mover_;
  MoveBatch batch_;
  /// A plan outlives a call that ran out of budget. Bounded steps then add up to the same moves as one
  /// full rebalance, and do not each pay for a plan.
  std::vector<Move> moves_;
  std::size_t next_ = 0;
  std::uint64_t planned_version_ = 0;
  bool is_partial_ = false;  ///< The plan is a step, which does not outlive the call.
};

}  // namespace berth::detail
