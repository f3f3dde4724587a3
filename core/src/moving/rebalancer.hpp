#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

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
  /// Returns false if it has no plan.
  [[nodiscard]] bool open_hole(const Request& request, const KnownStream& stream);

  /// Those whose bytes are being copied just now. This needs no turn.
  [[nodiscard]] std::span<const Move> begun_moves() const noexcept { return batch_.moves(); }

 private:
  struct Run {
    std::size_t max_bytes = unlimited;
    bool stop_at_failure = false;
    RebalanceResult result{};
    std::vector<BlockId> pinned{};
  };

  template <class Plan>
  [[nodiscard]] MovePlan plan_as_slow_work(Plan plan);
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
};

}  // namespace berth::detail
