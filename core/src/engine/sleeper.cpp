#include "core/src/engine/sleeper.hpp"

#include <algorithm>

#include "core/internal/text.hpp"

namespace berth::detail {
namespace {

/// Work on a stream that was never recorded, such as a graph's replay, is then waited for too.
void wait_for_device_if_possible(Backend& backend) {
  try {
    backend.synchronize_device();
  } catch (const Error& error) {
    if (error.code() != ErrorCode::unsupported) throw;
  }
}

}  // namespace

/// One sleep or wake. It has the turn, and keeps its pools closed.
class Sleeper::Change {
 public:
  Change(Sleeper& sleeper, Lock& lock, const PoolNames& names, bool are_asleep) : turn_(sleeper.turn_) {
    lock.lock();
    sleeper.device_.require_usable();
    sleeper.segments_.require_no_capture();
    pools = sleeper.choose(names, are_asleep);
    for (NamedPool* const pool : pools) pool->is_changing = true;
  }
  Change(const Change&) = delete;
  Change& operator=(const Change&) = delete;
  ~Change() {
    for (NamedPool* const pool : pools) pool->is_changing = false;
  }

  std::vector<NamedPool*> pools;

 private:
  std::lock_guard<FairLock> turn_;
};

Sleeper::Sleeper(AllocatorLock& lock, Device& device, SegmentTable& segments, BlockTable& blocks,
                 Pools& pools, StreamOrder& order, const RunningCopies& running_copies, Watchers& watchers,
                 Reclaimer& reclaimer, TrackedBlocks& tracked, Mover& mover, OomRecovery& recovery,
                 ErrorReporter& reporter)
    : lock_(lock),
      device_(device),
      segments_(segments),
      blocks_(blocks),
      pools_(pools),
      order_(order),
      running_copies_(running_copies),
      watchers_(watchers),
      reclaimer_(reclaimer),
      turn_(mover.turn()),
      recovery_(recovery),
      reporter_(reporter),
      tiers_(lock, device),
      page_sleep_(std::bind_front(&OomRecovery::try_for_pages, &recovery, true), lock, device, segments,
                  blocks, pools, order, watchers),
      spill_sleep_(std::bind_front(&OomRecovery::place_again, &recovery), lock, device, segments, blocks,
                   pools, tracked, mover, reporter) {}

void Sleeper::start(const PoolParts* parts, RegistryAccess::Link registry, Tiers policys_tiers) noexcept {
  if (!policys_tiers.empty()) spill_sleep_.leave_blocks_tracked();
  tiers_.start(parts, std::move(registry), std::move(policys_tiers));
}

WayToSleep& Sleeper::way() noexcept {
  return pools_.has_pages() ? static_cast<WayToSleep&>(page_sleep_) : spill_sleep_;
}

std::vector<NamedPool*> Sleeper::choose(const PoolNames& names, bool are_asleep) const {
  for (const std::string& name : names.names) static_cast<void>(pools_.require(name));
  std::vector<NamedPool*> chosen;
  for (const std::unique_ptr<NamedPool>& pool : pools_.named()) {
    const bool is_named =
        names.names.empty() || std::ranges::find(names.names, pool->name) != names.names.end();
    if (is_named && pool->is_asleep == are_asleep) chosen.push_back(pool.get());
  }
  return chosen;
}

std::size_t Sleeper::sleep(const PoolNames& names, const SleepOptions& options) {
  device_.require_usable();  // In a forked child the turn may never come.
  Lock lock(lock_, std::defer_lock);
  const AtExit finish([&] {
    if (lock) finish_call();
  });
  const Change change(*this, lock, names, false);
  if (change.pools.empty()) return 0;
  AtExit leave_no_copy([&] { tidy_tiers(); });
  const std::size_t bytes = put_to_sleep(change.pools, options);
  leave_no_copy.cancel();
  return bytes;
}

std::size_t Sleeper::put_to_sleep(ChangingPools pools, const SleepOptions& options) {
  if (!device_.traits().has(Feature::copy))
    throw Error(ErrorCode::unsupported, "a pool can sleep only on a backend that can copy its memory");
  for (const NamedPool* const pool : pools) {
    if (pool->shares == 0) continue;
    reporter_.throw_misuse(ErrorCode::block_pinned,
                           "the pool " + quote(pool->name) +
                               " cannot sleep while a block of it is shared with another process: let that "
                               "one drop the block first, or share a copy");
  }
  const Tiers none;
  const Tiers& tiers = options.keep ? tiers_.open(options) : none;
  for (Backoff backoff; std::ranges::any_of(pools, [](const NamedPool* pool) { return pool->uses != 0; });) {
    const Unlocked unlocked(lock_);
    backoff.pause();
  }
  order_.require_open({});
  reclaimer_.gather_all_free_space();
  const std::vector<Block*> blocks = changing_blocks(lock_, blocks_, pools_);
  const std::vector<Claim> claims = claim_live(blocks);
  wait_for_work_on(blocks);
  const std::size_t bytes = way().put_away(pools, claims, tiers);
  for (NamedPool* const pool : pools) {
    pool->is_asleep = true;
    watchers_.recorder().sleep(*pool, options.keep);
  }
  return bytes;
}

std::vector<Claim> Sleeper::claim_live(std::span<Block* const> blocks) {
  std::vector<Claim> claims;
  claims.reserve(blocks.size());
  for (Block* const block : blocks) {
    if (!block->is_live()) continue;
    const auto title = [&] { return "the pool " + quote(pools_.named_of(*block).name) + " cannot sleep"; };
    if (block->is_unbound() && !pools_.has_pages()) {
      throw Error(ErrorCode::unsupported,
                  title() + " with a raw block in it, because " + pools_.why_no_pages() +
                      ". Handles can: bind or free the block at " + format_pointer(block->address));
    }
    if (!claims.emplace_back(lock_, *block)) {
      reporter_.throw_misuse(ErrorCode::block_pinned, title() + " while the block at " +
                                                          format_pointer(block->address) + " has a pin");
    }
  }
  return claims;
}

void Sleeper::wait_for_work_on(std::span<Block* const> blocks) {
  std::vector<std::shared_ptr<Fence>> own;
  if (order_.is_asynchronous()) own = order_.uses().fences_after(blocks);
  std::vector<std::shared_ptr<Fence>> of_other_backends;
  for (const Block* const block : blocks)
    std::ranges::move(running_copies_.in(block), std::back_inserter(of_other_backends));
  const Unlocked unlocked(lock_);
  for (const std::shared_ptr<Fence>& fence : of_other_backends) fence->wait();
  device_.call([&](Backend& backend) {
    wait_for_device_if_possible(backend);
    for (const std::shared_ptr<Fence>& fence : own) fence->wait();
  });
}

std::size_t Sleeper::wake(const PoolNames& names, const WakeOptions& options) {
  device_.require_usable();
  Lock lock(lock_, std::defer_lock);
  const AtExit finish([&] {
    if (lock) finish_call();
  });
  Pressure pressure;
  for (int vain_calls = 0;; ++pressure.earlier_calls) {
    std::optional<OutOfMemory> shortage;
    {
      const Change change(*this, lock, names, true);
      if (change.pools.empty()) return 0;
      order_.require_open({});
      reclaimer_.gather_all_free_space();
      pressure.requested_bytes = way().needed_bytes(change.pools);
      if (way().bring_back(change.pools, pressure.requested_bytes)) {
        for (NamedPool* const pool : change.pools) {
          pool->is_asleep = false;
          watchers_.recorder().wake(*pool);
        }
        if (!options.keep_space) tidy_tiers();
        return pressure.requested_bytes;
      }
      shortage = explain_shortage(change.pools, pressure.requested_bytes);
    }
    // With the turn given up, so that the callback can put another pool to sleep.
    const std::size_t placed = blocks_.ledger().placed_bytes;
    if (vain_calls == OomRecovery::most_calls_that_free_nothing || !recovery_.ask_for_relief(pressure)) {
      if (watchers_.has_any()) watchers_.observers().tell_shortage(*shortage);
      throw OutOfMemory(*shortage);
    }
    if (blocks_.ledger().placed_bytes >= placed) ++vain_calls;
    lock.unlock();
  }
}

OutOfMemory Sleeper::explain_shortage(ChangingPools pools, std::size_t bytes) const {
  const Shortage shortage{.requested_bytes = bytes,
                          .live_bytes = blocks_.ledger().live_bytes,
                          .reserved_bytes = segments_.reserved_bytes()};
  const std::size_t capacity = segments_.total_capacity();
  const std::size_t kept = pools_.kept_idle_bytes();
  const bool is_refused = segments_.backend_refused() || capacity == unlimited;
  return OutOfMemory(
      "out of memory: waking " +
          (pools.size() == 1 ? "the pool " + quote(pools[0]->name)
                             : std::to_string(pools.size()) + " pools") +
          " takes " + format_size(bytes) + ", with " + format_size(shortage.reserved_bytes) + " reserved" +
          (capacity == unlimited ? "" : " of a capacity of " + format_size(capacity)) +
          ". Nothing has woken, and nothing is lost. " +
          (is_refused
               ? "The backend has no more: free memory, here or wherever else it is in use, and try again."
               : "Free blocks or put another pool to sleep, and try again.") +
          (kept != 0 ? " " + format_size(kept) + " is idle in pools that keep their pages." : ""),
      shortage);
}

void Sleeper::trim_tiers() {
  const Lock lock(lock_);
  if (!tiers_.has_any() || !device_.is_usable()) return;
  // A trim may be part of a free, and must not wait for a whole sleep.
  if (const std::unique_lock turn(turn_, std::try_to_lock); turn) tiers_.tidy();
}

void Sleeper::tidy_tiers() noexcept {
  try {
    if (device_.is_usable()) tiers_.tidy();
  } catch (...) {
    reporter_.defer_failed_free();
  }
}

void Sleeper::finish_call() noexcept {
  lock_.become_owner();
  lock_.catch_up();  // The memory goes back with the lock dropped, unless another thread is at that already.
  lock_.become_owner();
  segments_.returns().wait_until_sent();
  watchers_.tell_what_is_left();
}

void Sleeper::forget(Block& block) noexcept {
  page_sleep_.forget(block);
  block.wake_up();
}

void Sleeper::before_fork() noexcept {
  tiers_.for_each([](Tier& tier) { tier.before_fork(); });
}

void Sleeper::after_fork(bool is_child) noexcept {
  tiers_.for_each([&](Tier& tier) { tier.after_fork(is_child); });
  if (!is_child) return;
  for (const std::unique_ptr<NamedPool>& pool : pools_.named()) pool->uses = 0;
}

}  // namespace berth::detail
