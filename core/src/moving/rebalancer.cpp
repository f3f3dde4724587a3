#include "core/src/moving/rebalancer.hpp"

#include <algorithm>

namespace berth::detail {
namespace {

/// Other threads can make new holes for as long as they like; a rebalance must end all the same.
constexpr std::size_t most_vain_plans = 8;
/// A policy may plan one move at a time, but one that moves blocks to and fro must not hang us.
constexpr std::size_t most_plans_per_block = 8;
/// A bounded call ends after this many steps that had nothing to move.
constexpr std::size_t most_empty_steps = 4;

}  // namespace

template <class Plan>
auto Rebalancer::plan_as_slow_work(Plan plan) {
  const SlowWork slow(lock_);
  return plan();
}

PlanStep Rebalancer::next_step(bool may_be_partial) {
  reclaimer_.gather_free_space();
  Policy& policy = pool_.policy();
  StepPlanner* const planner = may_be_partial ? StepPlanner::of(policy) : nullptr;
  std::optional<PlanStep> step;
  if (planner != nullptr) {
    const std::uint64_t version = ledger_.version();  // Frees change it during slow work.
    step = plan_as_slow_work([&] { return planner->plan_step(pool_, version); });
  }
  is_partial_ = step.has_value();
  if (step) return *std::move(step);
  policy.trim(unlimited);
  MovePlan plan = plan_as_slow_work([&] { return policy.plan_compaction(pool_); });
  const bool is_last = plan.moves.empty();
  return {std::move(plan), is_last};
}

RebalanceResult Rebalancer::compact(std::size_t max_bytes, const KnownStream& stream) {
  Run run{.max_bytes = max_bytes, .lets_others_go = ledger_.nonresident_bytes != 0};
  RebalanceResult& result = run.result;
  reclaimer_.heaps().reunite();
  if (planned_version_ != ledger_.version() || is_partial_) adopt({});
  if (StepPlanner* const planner = StepPlanner::of(pool_.policy());
      planner != nullptr && max_bytes == unlimited)
    planner->forget_steps();
  carry_out(stream, run);
  std::size_t plans_left = most_vain_plans + most_plans_per_block * ledger_.live_blocks();
  std::size_t empty_steps_left = max_bytes == unlimited ? unlimited : most_empty_steps;
  std::uint64_t version = ledger_.version();
  for (std::size_t vain = 0;
       vain < most_vain_plans && plans_left != 0 && empty_steps_left != 0 && !has_moves() && !result.complete;
       --plans_left) {
    const std::size_t moved_blocks = result.moved_blocks;
    PlanStep step = next_step(max_bytes != 0);
    run.pinned.insert(run.pinned.end(), step.plan.pinned.begin(), step.plan.pinned.end());
    result.complete = step.is_last;
    const bool is_empty = step.plan.moves.empty();
    adopt(std::move(step.plan));
    carry_out(stream, run);
    if (is_partial_ && (!is_empty || step.is_last)) pool_.policy().trim(unlimited);
    const bool was_overtaken = std::exchange(version, ledger_.version()) != ledger_.version() && !is_partial_;
    vain += (!is_empty && result.moved_blocks == moved_blocks) || was_overtaken ? 1U : 0U;
    if (!is_empty || step.is_last) continue;
    --empty_steps_left;
    const Unlocked let_others_in(lock_);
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

bool Rebalancer::open_hole(const Request& request, const KnownStream& stream, std::size_t max_bytes) {
  reclaimer_.heaps().reunite();
  StepPlanner* const planner = max_bytes != unlimited ? StepPlanner::of(pool_.policy()) : nullptr;
  MovePlan plan = plan_as_slow_work([&] {
    return planner != nullptr ? planner->plan_cheap_hole(request, pool_)
                              : pool_.policy().plan_hole(request, pool_);
  });
  std::size_t bytes = 0;
  for (const Move& move : plan.moves) bytes += move.from.size;
  if (plan.moves.empty() || bytes > max_bytes) return false;
  adopt(std::move(plan));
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
    if (!batch_.has_room_for(move)) {
      batch_.run(stream);
      if (run.lets_others_go && mover_.let_others_go()) return adopt({});
    }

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
  if (run.lets_others_go && !has_moves() && mover_.let_others_go()) adopt({});
} catch (...) {
  adopt({});  // Or the next call would run into the same move.
  throw;
}

}  // namespace berth::detail
