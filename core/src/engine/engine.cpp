#include "core/src/engine/engine.hpp"

// The engine's calls that span several parts.

namespace berth::detail {

RebalanceResult Engine::do_rebalance(const RebalanceOptions& options) {
  const KnownStream stream = order_.resolve(options.stream);
  std::unique_lock turn(mover_.turn(), std::defer_lock);
  if (moves_blocks()) turn.lock();
  const Lock lock(lock_);
  device_.require_usable();
  watchers_.recorder().rebalance(options.max_bytes, stream.id);
  if (!moves_blocks()) return {.complete = true};
  const bool spills = tiering_ != nullptr && options.free_bytes != 0;
  const std::size_t freed_bytes = spills ? tiering_->spiller().spill_coldest(options.free_bytes, stream) : 0;
  RebalanceResult result = rebalancer_->compact(options.max_bytes, stream);
  result.freed_bytes = freed_bytes;
  if (spills && segments_.reserved_bytes() == segments_.scratch().segment.size) segments_.release_scratch();
  turn.unlock();
  finish_call();
  return result;
}

std::size_t Engine::do_trim(const TrimOptions& options) {
  if (tiering_ != nullptr) tiering_->trim_tiers();
  sleeper_.trim_tiers();
  const Lock lock(lock_);
  device_.require_usable();
  watchers_.recorder().trim(options.keep_bytes);
  watchers_.checker().check_free_memory();
  const std::size_t released = reclaimer_.trim(options.keep_bytes);
  free_pages_.trim(options.keep_bytes);
  finish_call();
  return released;
}

void Engine::finish_call() {
  segments_.returns().wait_until_sent();
  segments_.returns().send();
  watchers_.tell_what_is_left();
}

void Engine::do_chores() noexcept {
  reclaimer_.finish_queued_frees();
  watchers_.recorder().write_rows();
  free_pages_.set_alarm();
  try {
    segments_.returns().send();
  } catch (...) {
    reporter_.defer_failed_free();
  }
  heaps_.report_double_frees();
}

std::uint64_t Engine::enter_pool(std::string_view name, const PoolOptions& options) {
  Lock lock(lock_);
  NamedPool& named = pools_.open(name);
  const std::uint64_t scope = scopes_.enter(named);
  AtExit leave([&] { scopes_.leave(scope); });
  if (options.keep_pages.value_or(named.keeps_pages) != named.keeps_pages) {
    pools_.keep_pages(named, !named.keeps_pages);
    watchers_.recorder().keep_pages(named);
  }
  leave.cancel();
  lock.unlock();
  bound_blocks_.add_hold();
  return scope;
}

void Engine::leave_pool(std::uint64_t scope) noexcept {
  lock_.lock_or_visit();
  scopes_.leave(scope);
  supply_.end_captures_without_scope();
  end_if(bound_blocks_.drop_holder_and_unlock());
}

void Engine::end_step() {
  const Lock lock(lock_);
  device_.require_usable();
  watchers_.recorder().mark();
  pools_.for_each([](Pool& pool) { pool.policy().end_step(); });
  finish_call();
}

void Engine::flush_cache() {
  const Lock lock(lock_);
  if (pools_.main().flush_cache()) watchers_.recorder().flush();
  finish_call();
}

void Engine::trim_pool(std::string_view name) {
  const Lock lock(lock_);
  device_.require_usable();
  reclaimer_.trim_pool(pools_.require(name));
  finish_call();
}

void Engine::restart_peaks() noexcept {
  const Lock lock(lock_);
  blocks_.ledger().peak_live_bytes = blocks_.ledger().live_bytes;
  segments_.reset_peak();
  pools_.reset_peaks();
  sleeper_.tiers().for_each([](Tier& tier) { tier.reset_peak(); });
  if (tiering_ != nullptr) tiering_->reset_peaks();
}

}  // namespace berth::detail
