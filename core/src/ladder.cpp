#include "core/src/ladder.hpp"

#include "core/src/reentry_guard.hpp"

namespace berth::detail {
namespace {

/// Other threads may take a hole while it is being opened, or pin what was to move.
constexpr int most_holes = 256;

}  // namespace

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

  if (store_.segments.is_pooled()) store_.segments.set_stream(stream.stream);
  block = heap.grow(request, returning);
  if (block == nullptr && order != nullptr && order->take_all()) {
    block = heap.place(request, returning);
    if (block == nullptr) block = heap.grow(request, returning);
  }
  while (block == nullptr && release_idle_segments(request)) block = heap.grow(request, returning);
  return block;
}

bool Ladder::release_idle_segments(const Request& request) const {
  const SegmentTable& segments = store_.segments;
  const std::size_t reserved = segments.reserved_bytes();
  const std::size_t room = segments.total_capacity() - reserved;
  // Only a capacity says how much is missing. A backend just refuses, so it gets one segment at a time.
  store_.heap.policy().trim(room < request.size ? request.size - room : 1);
  return segments.reserved_bytes() < reserved;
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
