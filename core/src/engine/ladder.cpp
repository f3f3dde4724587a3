#include "core/src/engine/ladder.hpp"

#include <algorithm>

#include "core/internal/reentry_guard.hpp"

namespace berth::detail {
namespace {

/// Other threads may take a hole while it is being opened, or pin what was to move.
constexpr int most_holes = 256;
/// Where memory goes back in pages or small segments, the steps grow until this many make up the request.
constexpr std::size_t steps_of_release = 16;

}  // namespace

template <class Grow>
Block* Ladder::by_releasing(const Request& request, StreamPools::Pool* asking, Grow grow) {
  // Taking from another stream costs a wait for the device, so it takes all, and need not come back soon.
  if (store_.trim_other_streams(0, asking)) {
    if (Block* const block = grow()) return block;
  }
  const SegmentTable& segments = store_.segments;
  // A `grow` that fails may take back what was released, so each round must bring the reserved bytes to a new
  // low. Only a capacity says how much is missing. A backend just refuses, so it gets a little at a time.
  for (std::size_t low = segments.reserved_bytes(), step = 1;;) {
    const std::size_t room = segments.total_capacity() - low;
    const std::size_t regained = segments.reserved_bytes() - std::min(low, segments.reserved_bytes());
    const std::size_t bytes = regained + (room < request.size ? request.size - room : step);
    asking != nullptr ? store_.stream_pools->trim_own(*asking, bytes) : store_.heap.policy().trim(bytes);
    if (segments.reserved_bytes() >= low) return nullptr;
    step = std::min(2 * (low - segments.reserved_bytes()), request.size / steps_of_release + 1);
    low = segments.reserved_bytes();
    if (Block* const block = grow()) return block;
  }
}

Block* Ladder::climb(Lock& lock, Pressure pressure, const Request& request, const KnownStream& stream) {
  const Transits::Pause pause(store_.transits);

  for (int idle_calls = 0;; ++pressure.earlier_calls) {
    if (Block* const block = without_moving(request, stream)) return block;
    if (Block* const block = by_moving(lock, request, stream)) return block;
    if (store_.recorder != nullptr) store_.recorder->shortage(pressure.requested_bytes, request);
    const std::size_t placed = store_.ledger.placed_bytes;
    if (idle_calls == most_calls_that_free_nothing || !ask_for_relief(lock, pressure)) return nullptr;
    if (store_.ledger.placed_bytes >= placed) ++idle_calls;
  }
}

Block* Ladder::climb_in_stream_pool(Lock& lock, const Pressure& pressure, const Request& request,
                                    const KnownStream& stream) {
  store_.device.require_usable();
  StreamPools& pools = *store_.stream_pools;
  const ResolvedStream owner{stream.stream, stream.id};
  StreamPools::Pool& pool = pools.open(owner);
  pools.limit_borrowed();
  Block* block = pools.take(pool, pressure.requested_bytes, request);
  if (block == nullptr && pool.policy != nullptr && !is_hopeless(request)) {
    const auto grow = [&] { return pools.grow(pool, pressure.requested_bytes, request); };
    block = grow();
    if (block == nullptr && pools.reclaim()) block = grow();
    if (block == nullptr) block = by_releasing(request, &pool, grow);
  }
  if (block != nullptr) return block;
  block = climb(lock, pressure, request, stream);
  // That may have dropped the lock, and another stream may have the pool by now.
  return block != nullptr ? pools.borrow(owner, *block) : nullptr;
}

bool Ladder::place_again(Lock& lock, Block& block, const KnownStream& stream) {
  const Request request{store_.rounded(block.size), block.alignment(), stream.id};
  return without_moving(request, stream, &block) != nullptr ||
         in_turn(lock, request, stream, &block) != nullptr;
}

Block* Ladder::without_moving(const Request& request, const KnownStream& stream, Block* returning) {
  store_.device.require_usable();
  Heap& heap = store_.heap;
  StreamOrder* const order = store_.order.get();

  Block* block = heap.place(request, returning);
  if (block == nullptr && heap.flush_cache()) block = heap.place(request, returning);
  if (block == nullptr && order != nullptr && order->collect()) block = heap.place(request, returning);
  if (block != nullptr || is_hopeless(request)) return block;

  const auto grow = [&] {
    if (store_.segments.is_pooled()) store_.segments.set_stream(stream.stream);
    return heap.grow(request, returning);
  };
  const auto place_or_grow = [&] {
    Block* const placed = heap.place(request, returning);
    return placed != nullptr ? placed : grow();
  };
  block = grow();
  if (block == nullptr && order != nullptr && order->take_all()) block = place_or_grow();
  if (block == nullptr && store_.stream_pools != nullptr && store_.stream_pools->reclaim())
    block = place_or_grow();
  return block != nullptr ? block : by_releasing(request, nullptr, grow);
}

Block* Ladder::by_moving(Lock& lock, const Request& request, const KnownStream& stream) {
  if (rebalancer_ == nullptr) return nullptr;
  std::unique_lock turn(store_.rebalancing, std::try_to_lock);
  if (!turn) {
    {
      const Unlocked unlocked(lock);
      turn.lock();
    }
    if (Block* const block = without_moving(request, stream)) return block;
  }
  return in_turn(lock, request, stream);
}

Block* Ladder::in_turn(Lock& lock, const Request& request, const KnownStream& stream, Block* returning) {
  for (int holes = 0; holes < most_holes; ++holes) {
    const std::uint64_t transits = store_.transits.ended();
    if (is_hopeless(request) && (spiller_ == nullptr || request.size > store_.limit())) break;
    const bool has_helped = (!is_hopeless(request) && rebalancer_->open_hole(lock, request, stream)) ||
                            (spiller_ != nullptr && spiller_->make_room(lock, request, stream));
    if (!has_helped && !store_.transits.wait_for_one(lock, transits)) break;
    if (Block* const block = without_moving(request, stream, returning)) return block;
  }
  return nullptr;
}

bool Ladder::ask_for_relief(Lock& lock, const Pressure& pressure) {
  const ReentryGuard guard(this);
  if (callback_ == nullptr || guard.is_nested()) return false;
  std::shared_ptr<PressureCallback> held = callback_;
  const Unlocked unlocked(lock);
  // If it was replaced meanwhile, it and what it owns must end while we are still unlocked.
  const std::shared_ptr<PressureCallback> callback = std::move(held);
  return (*callback)(pressure);
}

}  // namespace berth::detail
