#include "core/src/moving/rebalancer.hpp"

#include <algorithm>

namespace berth::detail {
namespace {

/// Other threads can make new holes for as long as they like; a rebalance must end all the same.
constexpr std::size_t most_vain_plans = 8;
/// A policy may plan one move at a time, but one that moves blocks to and fro must not hang us.
constexpr std::size_t most_plans_per_block = 8;

}  // namespace

RebalanceResult Rebalancer::compact(Lock& lock, std::size_t max_bytes, const KnownStream& stream) {
  Run run{.max_bytes = max_bytes};
  if (planned_version_ != store_.ledger.version()) adopt({});
  carry_out(lock, stream, run);
  std::size_t plans_left = most_vain_plans + most_plans_per_block * store_.ledger.live_blocks();
  for (std::size_t vain = 0;
       vain < most_vain_plans && plans_left != 0 && !has_moves() && !run.result.complete; --plans_left) {
    const std::size_t moved_blocks = run.result.moved_blocks;
    store_.gather_free_space();
    Policy& policy = store_.heap.policy();
    policy.trim(unlimited);
    MovePlan plan = policy.plan_compaction(store_.heap);
    run.pinned.insert(run.pinned.end(), plan.pinned.begin(), plan.pinned.end());
    run.result.complete = plan.moves.empty();
    adopt(std::move(plan));
    carry_out(lock, stream, run);
    if (run.result.moved_blocks == moved_blocks || planned_version_ != store_.ledger.version()) ++vain;
  }
  if (max_bytes == 0) {
    // The plan was only a question, so a segment that the policy took for it goes back.
    adopt({});
    store_.heap.policy().trim(unlimited);
  }
  std::sort(run.pinned.begin(), run.pinned.end());
  run.pinned.erase(std::unique(run.pinned.begin(), run.pinned.end()), run.pinned.end());
  run.result.skipped_pinned = run.pinned.size();
  return run.result;
}

bool Rebalancer::open_hole(Lock& lock, const Request& request, const KnownStream& stream) {
  adopt(store_.heap.policy().plan_hole(request, store_.heap));
  if (!has_moves()) return false;
  Run run{.stop_at_failure = true};
  carry_out(lock, stream, run);
  adopt({});
  return true;
}

void Rebalancer::adopt(MovePlan plan) noexcept {
  moves_ = std::move(plan.moves);
  next_ = 0;
  planned_version_ = store_.ledger.version();
}

void Rebalancer::carry_out(Lock& lock, const KnownStream& stream, Run& run) try {
  if (has_moves()) store_.require_open(stream);
  RebalanceResult& result = run.result;
  for (; has_moves(); ++next_) {
    const Move& move = moves_[next_];
    if (!batch_.has_room_for(move)) batch_.run(lock, stream);

    Block* const block = batch_.subject(move);
    const bool is_first = result.moved_blocks == 0 && run.max_bytes != 0;
    if (block != nullptr && !is_first && result.moved_bytes + block->size > run.max_bytes) break;

    const MoveBatch::Claim claim = block != nullptr ? batch_.claim(*block, move) : MoveBatch::Claim::obsolete;
    if (claim == MoveBatch::Claim::claimed) {
      result.moved_bytes += block->size;
      ++result.moved_blocks;
      continue;
    }
    if (run.stop_at_failure) break;
    if (claim == MoveBatch::Claim::pinned) {
      batch_.run(lock, stream);  // No claim may be open across a heap call that can throw.
      ++result.cancelled_moves;
      run.pinned.push_back(move.block);
    }
  }
  batch_.run(lock, stream);
} catch (...) {
  adopt({});  // Or the next call would run into the same move.
  throw;
}

}  // namespace berth::detail
