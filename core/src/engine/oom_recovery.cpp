#include "core/src/engine/oom_recovery.hpp"

#include <algorithm>

#include "core/internal/reentry_guard.hpp"

namespace berth::detail {
namespace {

/// Other threads may take a hole while it is being opened, or pin what was to move.
constexpr int most_holes = 256;
/// Where memory goes back in pages or small segments, the amounts grow until this many make up the request.
constexpr std::size_t rounds_of_release = 16;

}  // namespace

Block* OomRecovery::try_each_step(const Need& need) {
  Block* block = without_moving(need);
  if (block == nullptr) block = by_moving_in_turn(need);
  return block;
}

Block* OomRecovery::find_block(Pressure pressure, const Request& request, const KnownStream& stream) {
  const BriefHolds::Pause pause(brief_holds_);
  for (int vain_calls = 0;; ++pressure.earlier_calls) {
    if (Block* const block = try_each_step({request, stream})) return block;
    recorder_.shortage(pressure.requested_bytes, request);
    const std::size_t placed = blocks_.ledger().placed_bytes;
    if (vain_calls == most_calls_that_free_nothing || !ask_for_relief(pressure)) return nullptr;
    if (blocks_.ledger().placed_bytes >= placed) ++vain_calls;
  }
}

Block* OomRecovery::find_block_for_runtime(const Pressure& pressure, const Request& request,
                                           const KnownStream& stream) {
  device_.require_usable();
  const ResolvedStream owner{stream.stream, stream.id};
  StreamPool& own = stream_pools_.open(owner);
  stream_pools_.limit_borrowed();
  const auto grow = [&] { return stream_pools_.grow(own, pressure.requested_bytes, request); };
  Block* block = nullptr;
  do {
    block = stream_pools_.take(own, pressure.requested_bytes, request);
    if (block != nullptr || !own.pool->has_policy() || is_hopeless(request)) continue;
    block = grow();
    if (block == nullptr && stream_pools_.reclaim()) block = grow();
    if (block == nullptr) block = by_releasing(request, &own, grow);
  } while (block == nullptr && reclaimer_.finish_queued_frees());
  if (block != nullptr) return block;
  block = find_block(pressure, request, stream);
  // That may have dropped the lock, and another stream may have the pool by now.
  return block != nullptr ? stream_pools_.borrow(owner, *block) : nullptr;
}

bool OomRecovery::place_again(Block& block, const KnownStream& stream) {
  const Request request{blocks_.rounded(block.size), block.alignment(), stream.id};
  return try_each_step({request, stream, &block}) != nullptr;
}

Block* OomRecovery::without_moving(const Need& need) {
  device_.require_usable();
  // Frees are queued while the backend is asked. No one else allocates meanwhile, so they come to an end.
  do {
    if (Block* const block = from_free_space(need)) return block;
    if (Block* const block = from_new_memory(need)) return block;
  } while (reclaimer_.finish_queued_frees());
  return nullptr;
}

Block* OomRecovery::from_free_space(const Need& need) {
  Block* block = place(need);
  if (block == nullptr && pool_.flush_cache()) block = place(need);
  if (block == nullptr && order_.collect()) block = place(need);
  return block;
}

Block* OomRecovery::from_new_memory(const Need& need) {
  if (is_hopeless(need.request)) return nullptr;
  const auto grow = [&] {
    if (segments_.has_driver_pool()) segments_.set_stream(need.stream.stream);
    return pool_.grow(need.request, need.returning);
  };
  const auto place_or_grow = [&] {
    Block* const placed = place(need);
    return placed != nullptr ? placed : grow();
  };
  Block* block = grow();
  if (block == nullptr && order_.take_all()) block = place_or_grow();
  if (block == nullptr && stream_pools_.reclaim()) block = place_or_grow();
  if (block == nullptr) block = by_releasing(need.request, nullptr, grow);
  return block;
}

template <class Grow>
Block* OomRecovery::by_releasing(const Request& request, StreamPool* asking, Grow grow) {
  // Taking from another stream costs a wait for the device, so it takes all, and need not come back soon.
  if (reclaimer_.trim_other_pools(asking)) {
    if (Block* const block = grow()) return block;
  }
  // A `grow` that fails may take back what was released, so each round must bring the reserved bytes to a new
  // low. Only a capacity says how much is missing. A backend just refuses, so it gets a little at a time.
  for (std::size_t low = segments_.reserved_bytes(), amount = 1;;) {
    const std::size_t room = segments_.total_capacity() - low;
    const std::size_t regained = segments_.reserved_bytes() - std::min(low, segments_.reserved_bytes());
    const std::size_t bytes = regained + (room < request.size ? request.size - room : amount);
    asking != nullptr ? stream_pools_.trim_own(*asking, bytes) : pool_.policy().trim(bytes);
    if (segments_.reserved_bytes() >= low) return nullptr;
    amount = std::min(2 * (low - segments_.reserved_bytes()), request.size / rounds_of_release + 1);
    low = segments_.reserved_bytes();
    if (Block* const block = grow()) return block;
  }
}

Block* OomRecovery::by_moving_in_turn(const Need& need) {
  if (rebalancer_ == nullptr) return nullptr;
  if (need.returning != nullptr) return by_moving(need);  // Whoever fetches it has the turn.
  std::unique_lock turn(turn_, std::try_to_lock);
  if (!turn) {
    {
      const Unlocked unlocked(lock_);
      turn.lock();
    }
    if (Block* const block = without_moving(need)) return block;
  }
  return by_moving(need);
}

Block* OomRecovery::by_moving(const Need& need) {
  const Request& request = need.request;
  for (int holes = 0; holes < most_holes; ++holes) {
    const std::uint64_t ended_holds = brief_holds_.ended();
    if (is_hopeless(request) && (spiller_ == nullptr || request.size > blocks_.limit())) break;
    bool has_helped = (!is_hopeless(request) && rebalancer_->open_hole(request, need.stream)) ||
                      reclaimer_.finish_queued_frees();
    if (!has_helped && spiller_ != nullptr) {
      reclaimer_.gather_free_space();
      has_helped = spiller_->make_room(request, need.stream);
    }
    if (!has_helped && !brief_holds_.wait_for_one(lock_, ended_holds)) break;
    if (Block* const block = without_moving(need)) return block;
  }
  return nullptr;
}

bool OomRecovery::ask_for_relief(const Pressure& pressure) {
  const ReentryGuard guard(this);
  if (callback_ == nullptr || guard.is_nested()) return false;
  std::shared_ptr<PressureCallback> held = callback_;
  const Unlocked unlocked(lock_);
  // If it was replaced meanwhile, it and what it owns must end while we are still unlocked.
  const std::shared_ptr<PressureCallback> callback = std::move(held);
  return (*callback)(pressure);
}

}  // namespace berth::detail
