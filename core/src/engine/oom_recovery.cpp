#include "core/src/engine/oom_recovery.hpp"

#include <algorithm>

#include "core/internal/reentry_guard.hpp"

namespace berth::detail {
namespace {

/// Other threads may take a hole while it is being opened, or pin what was to move.
constexpr int most_holes = 256;
/// Each of these rounds spills about a request more, in place of moving much.
constexpr int most_thrifty_rounds = 64;
constexpr int most_shared_rounds = 2;
/// Where memory goes back in pages or small segments, the amounts grow until this many make up the request.
constexpr std::size_t rounds_of_release = 16;

}  // namespace

Block* OomRecovery::try_each_step(const Need& need) {
  const AtExit drop([&] { drop_spare_pages(); });
  Block* block = nullptr;
  if (avoids_waits(need)) {
    block = by_spilling_with_no_wait(need);
    if (need.is_a_prefetch) return block;
  }
  const auto finds_a_block = [&] { return (block = without_moving(need)) != nullptr; };
  if (block != nullptr || finds_a_block()) return block;
  if (with_pages_away(need.request.size, need.returning != nullptr, std::cref(finds_a_block))) return block;
  if (ask_for_handles(need) && finds_a_block()) return block;
  return by_moving_in_turn(need);
}

bool OomRecovery::ask_for_handles(const Need& need) {
  if (!bind_more_ || need.returning != nullptr) return false;
  const std::uint64_t frees = blocks_.ledger().frees;
  {
    const Unlocked unlocked(lock_);
    bind_more_();
  }
  return blocks_.ledger().frees != frees;
}

bool OomRecovery::with_pages_away(std::size_t bytes, bool has_turn, const std::function<bool()>& attempt) {
  if (in_place_ == nullptr) return false;
  const std::unique_lock turn = take_turn_unless(has_turn);
  // An attempt that fails may take back what was sent, so each round must bring the reserved bytes to a new
  // low.
  for (std::size_t low = unlimited; in_place_->make_room(bytes);) {
    const bool is_new_low = segments_.reserved_bytes() < std::exchange(low, segments_.reserved_bytes());
    if (attempt()) return true;
    if (!is_new_low) return false;
  }
  return attempt();  // Another thread may have made the room while it had the turn.
}

bool OomRecovery::avoids_waits(const Need& need) const {
  // Remapping a page makes the host wait for the device. A job that spills anyway would do so at every step.
  return bind_more_ && spiller_ != nullptr && segments_.has_costly_pages() && &need.pool == &pools_.main() &&
         segments_.may_wait_for_device() && blocks_.ledger().spilled_bytes != 0 &&
         PagedPlacer::of(need.pool.policy()) != nullptr;
}

Block* OomRecovery::by_spilling_with_no_wait(const Need& need) {
  PagedPlacer& placer = *PagedPlacer::of(need.pool.policy());
  order_.take_all();
  Block* block = from_free_space(need);
  if (block == nullptr && segments_.room() >= placer.page()) {
    placer.keep_pages(true);
    const AtExit share_again([&] { placer.keep_pages(false); });
    block = need.pool.grow(need.request, need.returning);
  }
  // A small block gets a page apart, since it would split the room for large ones for as long as it lives.
  if (block != nullptr || need.request.size <= placer.largest_small()) return block;
  ask_for_handles(need);
  const std::unique_lock turn = take_turn_unless(need.returning != nullptr);
  reclaimer_.gather_free_space();
  const std::optional<Placement> place =
      spiller_->clear_a_place(need.request, need.stream, need.is_a_prefetch);
  return place ? need.pool.place_at(need.request, place->segment, place->offset, need.returning) : nullptr;
}

template <class Attempt>
auto OomRecovery::with_relief(const NamedPool& named, Pressure pressure, Attempt attempt) {
  const BriefHolds::Pause pause(brief_holds_);
  for (int vain_calls = 0;; ++pressure.earlier_calls) {
    pools_.require_open(named);
    const auto result = attempt();
    const std::size_t placed = blocks_.ledger().placed_bytes;
    if (result || vain_calls == most_calls_that_free_nothing || !ask_for_relief(pressure)) return result;
    if (blocks_.ledger().placed_bytes >= placed) ++vain_calls;
  }
}

Block* OomRecovery::find_block(NamedPool& named, Pressure pressure, const Request& request,
                               const KnownStream& stream) {
  Pool& pool = pools_.placer_for(named);
  Block* const found = with_relief(named, pressure, [&] {
    Block* const block = try_each_step({pool, request, stream});
    if (block == nullptr) recorder_.shortage(named, pressure.requested_bytes, request);
    return block;
  });
  // Moving drops the lock.
  if (found != nullptr && !named.is_open()) {
    pool.release(*found);
    pools_.throw_asleep(named);
  }
  return found;
}

bool OomRecovery::find_pages(const NamedPool& named, Pressure pressure,
                             const std::function<bool()>& attempt) {
  return with_relief(named, pressure,
                     [&] { return try_for_pages(false, pressure.requested_bytes, attempt); });
}

bool OomRecovery::try_for_pages(bool has_turn, std::size_t bytes, const std::function<bool()>& attempt) {
  const AtExit drop([&] { drop_spare_pages(); });
  const auto gets_them = [&] { return with_idle_memory(bytes, attempt); };
  return gets_them() || with_pages_away(bytes, has_turn, std::cref(gets_them));
}

bool OomRecovery::with_idle_memory(std::size_t bytes, const std::function<bool()>& attempt) {
  device_.require_usable();
  order_.collect();
  do {
    if (attempt()) return true;
    if (bytes > blocks_.available()) continue;
    if (order_.take_all() && attempt()) return true;
    if (stream_pools_.reclaim() && attempt()) return true;
    if (with_others_memory(bytes, nullptr, attempt)) return true;
  } while (reclaimer_.finish_queued_frees());
  return false;
}

Block* OomRecovery::find_block_for_runtime(NamedPool& named, const Pressure& pressure, const Request& request,
                                           const KnownStream& stream) {
  pools_.require_open(named);
  const ResolvedStream owner{stream.stream, stream.id};
  Block* block = from_own_pool(stream_pools_.open(named, owner), pressure.requested_bytes, request);
  if (block != nullptr) return block;
  block = find_block(named, pressure, request, stream);
  // That may have dropped the lock, and another stream may have the pool by now.
  return block != nullptr ? stream_pools_.borrow(named, owner, *block) : nullptr;
}

Block* OomRecovery::find_block_for_graph(NamedPool& named, const Pressure& pressure, const Request& request,
                                         const ResolvedStream& stream) {
  // The cache has only blocks with the default alignment, and none for a size of 0.
  const std::size_t cached_size =
      request.alignment == blocks_.default_alignment() ? pressure.requested_bytes : 0;
  return with_relief(named, pressure, [&] {
    Block* const block = from_own_pool(stream_pools_.open(named, stream), cached_size, request);
    if (block == nullptr) recorder_.shortage(named, pressure.requested_bytes, request);
    return block;
  });
}

Block* OomRecovery::from_own_pool(StreamPool& own, std::size_t bytes, const Request& request) {
  device_.require_usable();
  stream_pools_.limit_borrowed();
  const auto grow = [&] { return stream_pools_.grow(own, bytes, request); };
  Block* block = nullptr;
  do {
    block = stream_pools_.take(own, bytes, request);
    if (block != nullptr || !own.pool->has_policy() || is_hopeless(request)) continue;
    block = grow();
    if (block == nullptr && stream_pools_.reclaim()) block = grow();
    if (block == nullptr) block = by_releasing(request, *own.pool, &own, grow);
  } while (block == nullptr && reclaimer_.finish_queued_frees());
  return block;
}

bool OomRecovery::place_again(Block& block, const KnownStream& stream, bool is_a_prefetch) {
  const Request request{blocks_.rounded(block.size), block.alignment(), stream.id};
  return try_each_step({pools_.placer_of(block), request, stream, &block, is_a_prefetch}) != nullptr;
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
  if (block == nullptr && need.pool.flush_cache()) block = place(need);
  if (block == nullptr && order_.collect()) block = place(need);
  if (block == nullptr && reclaimer_.heaps().end_idle_leases()) block = place(need);
  return block;
}

Block* OomRecovery::from_new_memory(const Need& need) {
  if (is_hopeless(need.request)) return nullptr;
  const auto grow = [&] {
    if (segments_.has_driver_pool()) segments_.set_stream(need.stream.stream);
    return need.pool.grow(need.request, need.returning);
  };
  const auto place_or_grow = [&] {
    Block* const placed = place(need);
    return placed != nullptr ? placed : grow();
  };
  Block* block = grow();
  if (block == nullptr && reclaimer_.heaps().reunite()) block = place_or_grow();
  if (block == nullptr && order_.take_all()) block = place_or_grow();
  if (block == nullptr && stream_pools_.reclaim()) block = place_or_grow();
  if (block == nullptr) block = by_releasing(need.request, need.pool, nullptr, grow);
  return block;
}

template <class Grow>
Block* OomRecovery::by_releasing(const Request& request, Pool& own, StreamPool* asking, Grow grow) {
  if (!segments_.may_wait_for_device()) return nullptr;
  if (RuntimeLedger* const ledger = pools_.runtime_ledger()) ledger->count_retry();
  // Taking from another stream costs a wait for the device, so it takes all, and need not come back soon.
  if (reclaimer_.trim_stream_pools(asking)) {
    if (Block* const block = grow()) return block;
  }
  // A page that was released would only have to be cleared again, after the spill that must follow anyway.
  const bool keeps_own_pages = own.named().keeps_pages || in_place_ != nullptr;
  // A `grow` that fails may take back what was released, so each round must bring the reserved bytes to a new
  // low. Only a capacity says how much is missing. A backend just refuses, so it gets a little at a time.
  for (std::size_t low = segments_.reserved_bytes(), amount = 1; !keeps_own_pages;) {
    // A lowered limit may be under what is reserved.
    const std::size_t missing = low + request.size - std::min(low + request.size, segments_.total_capacity());
    const std::size_t regained = segments_.reserved_bytes() - std::min(low, segments_.reserved_bytes());
    const std::size_t bytes = regained + (missing != 0 ? missing : amount);
    asking != nullptr ? stream_pools_.trim_own(*asking, bytes) : own.policy().trim(bytes);
    if (segments_.reserved_bytes() >= low) break;
    amount = std::min(2 * (low - segments_.reserved_bytes()), request.size / rounds_of_release + 1);
    low = segments_.reserved_bytes();
    if (Block* const block = grow()) return block;
  }
  Block* block = nullptr;
  const auto grows = [&] { return (block = grow()) != nullptr; };
  return !pools_.named().empty() && with_others_memory(request.size, &own, std::cref(grows)) ? block
                                                                                             : nullptr;
}

bool OomRecovery::with_others_memory(std::size_t bytes, const Pool* own,
                                     const std::function<bool()>& attempt) {
  if (!segments_.may_wait_for_device()) return false;
  // No attempt adds to their idle memory, so that falls with each round.
  const std::size_t missing = bytes - std::min(bytes, segments_.unreserved_bytes());
  for (std::size_t amount = missing != 0 ? missing : 1; reclaimer_.release_idle(amount, own);) {
    if (attempt()) return true;
    amount = bytes / rounds_of_release + 1;
  }
  return false;
}

Block* OomRecovery::by_moving_in_turn(const Need& need) {
  if (rebalancer_ == nullptr || &need.pool != &pools_.main()) return nullptr;
  if (need.returning != nullptr) return by_moving(need);  // Whoever fetches it has the turn.
  std::unique_lock turn(turn_, std::try_to_lock);
  if (!turn) {
    turn = take_turn(turn_, lock_);
    if (Block* const block = without_moving(need)) return block;
  }
  return by_moving(need);
}

Block* OomRecovery::by_moving(const Need& need) {
  const Request& request = need.request;
  for (int holes = 0; holes < most_holes; ++holes) {
    const std::uint64_t ended_holds = brief_holds_.ended();
    if (is_hopeless(request) && (spiller_ == nullptr || request.size > blocks_.limit())) break;
    const bool has_helped =
        (spiller_ != nullptr && holes < most_thrifty_rounds && by_thrift(need, holes)) || by_any_means(need);
    if (!has_helped && !brief_holds_.wait_for_one(lock_, ended_holds)) break;
    if (Block* const block = without_moving(need)) return block;
  }
  return nullptr;
}

bool OomRecovery::by_thrift(const Need& need, int round) {
  const std::uint64_t moved = blocks_.ledger().moved_bytes;
  if (!is_hopeless(need.request) &&
      rebalancer_->open_hole(need.request, need.stream, spiller_->bytes_worth_moving())) {
    spiller_->note_moved(blocks_.ledger().moved_bytes - moved);
    return true;
  }
  if (reclaimer_.finish_queued_frees()) return true;
  if (!is_hopeless(need.request) && spiller_->bytes_worth_moving() == unlimited) return false;
  reclaimer_.gather_free_space();
  // Others may take the room that is made, so they go first only for a while. A fetch has a claim open.
  const bool shares = need.returning == nullptr && round < most_shared_rounds;
  return spiller_->make_room(need.request, need.stream, Search::quick,
                             shares ? Spiller::Turn::shared_if_long : Spiller::Turn::kept);
}

bool OomRecovery::by_any_means(const Need& need) {
  if (!is_hopeless(need.request) && rebalancer_->open_hole(need.request, need.stream)) return true;
  if (reclaimer_.finish_queued_frees()) return true;
  if (spiller_ == nullptr) return false;
  reclaimer_.gather_free_space();
  return spiller_->make_room(need.request, need.stream, Search::all, Spiller::Turn::kept);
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
