#include "core/src/moving/rebalancer.hpp"

#include <algorithm>

namespace berth::detail {
namespace {

/// Other threads can make new holes for as long as they like; a rebalance must end all the same.
constexpr std::size_t most_vain_plans = 8;
/// A policy may plan one move at a time, but one that moves blocks to and fro must not hang us.
constexpr std::size_t most_plans_per_block = 8;

}  // namespace

template <class Plan>
MovePlan Rebalancer::plan_as_slow_work(Plan plan) {
  const SlowWork slow(lock_);
  return plan();
}

RebalanceResult Rebalancer::compact(std::size_t max_bytes, const KnownStream& stream) {
  Run run{.max_bytes = max_bytes};
  reclaimer_.heaps().reunite();
  if (planned_version_ != ledger_.version()) adopt({});
  carry_out(stream, run);
  std::size_t plans_left = most_vain_plans + most_plans_per_block * ledger_.live_blocks();
  for (std::size_t vain = 0;
       vain < most_vain_plans && plans_left != 0 && !has_moves() && !run.result.complete; --plans_left) {
    const std::size_t moved_blocks = run.result.moved_blocks;
    reclaimer_.gather_free_space();
    Policy& policy = pool_.policy();
    policy.trim(unlimited);
    MovePlan plan = plan_as_slow_work([&] { return policy.plan_compaction(pool_); });
    run.pinned.insert(run.pinned.end(), plan.pinned.begin(), plan.pinned.end());
    run.result.complete = plan.moves.empty();
    adopt(std::move(plan));
    carry_out(stream, run);
    if (run.result.moved_blocks == moved_blocks || planned_version_ != ledger_.version()) ++vain;
  }
  if (max_bytes == 0) {
    // The plan was only a question, so a segment that the policy took for it goes back.
    adopt({});
    pool_.policy().trim(unlimited);
  }
  std::sort(run.pinned.begin(), run.pinned.end());
  run.pinned.erase(std::unique(run.pinned.begin(), run.pinned.end()), run.pinned.end());
  run.result.skipped_pinned = run.pinned.size();
  return run.result;
}

bool Rebalancer::open_hole(const Request& request, const KnownStream& stream) {
  reclaimer_.heaps().reunite();
  adopt(plan_as_slow_work([&] { return pool_.policy().plan_hole(request, pool_); }));
  if (!has_moves()) return false;
  Run run{.stop_at_failure = true};
  carry_out(stream, run);
  adopt({});
  return true;
}

void Rebalancer::adopt(MovePlan plan) noexcept {
  moves_ = std::move(plan.moves);
  next_ = 0;
  planned_version_ = ledger_.version();
}

void Rebalancer::carry_out(const KnownStream& stream, Run& run) try {
  if (has_moves()) mover_.require_open(stream);
  RebalanceResult& result = run.result;
  for (; has_moves(); ++next_) {
    const Move& move = moves_[next_];
    if (!batch_.has_room_for(move)) batch_.run(stream);

    Block* const block = batch_.subject(move);
    const bool is_first = result.moved_blocks == 0 && run.max_bytes != 0;
    if (block != nullptr && !is_first && result.moved_bytes + block->size > run.max_bytes) break;

    const MoveBatch::Outcome outcome =
        block != nullptr ? batch_.add(*block, move) : MoveBatch::Outcome::obsolete;
    if (outcome == MoveBatch::Outcome::added) {
      result.moved_bytes += block->size;
      ++result.moved_blocks;
      continue;
    }
    if (run.stop_at_failure) break;
    if (outcome == MoveBatch::Outcome::pinned) {
      batch_.run(stream);  // No claim may be open while `pinned` grows, which can throw.
      ++result.cancelled_moves;
      run.pinned.push_back(move.block);
    }
  }
  batch_.run(stream);
} catch (...) {
  adopt({});  // Or the next call would run into the same move.
  throw;
}

}  // namespace berth::detail
