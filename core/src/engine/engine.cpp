#include "core/src/engine/engine.hpp"

// The engine's calls. Its beginning and its end are in engine_lifetime.cpp.

namespace berth::detail {

// The short paths are here and not in the parts, which reach each other through references. Just after the
// lock is taken no load can have begun, so each of those would add a few percent to a call.

/// A live block for a simple request that the cache or the policy can serve with no fence. Otherwise null.
[[gnu::always_inline]] inline Block* Engine::take_at_once(std::size_t bytes, const AllocateOptions& options) {
  if (bytes - 1 >= BlockSupply::largest_size || !BlockSupply::is_simple(options, blocks_.default_alignment()))
    return nullptr;
  const auto stream = reinterpret_cast<std::uintptr_t>(options.stream.value_or(Stream()).native());
  Block* const block = device_.allows_fast_path() ? pools_.main().take(bytes, stream)
                                                  : supply_.take_on_main_lane(bytes, options);
  if (block != nullptr) blocks_.count_in(*block, bytes);
  return block;
}

/// As `Reclaimer::free`.
[[gnu::always_inline]] inline void Engine::free_live(Block& block) noexcept {
  // A branch for each, or GCC takes what follows for a rare path.
  if (!device_.allows_fast_path()) [[unlikely]] {
    return reclaimer_.free(block);
  }
  if (lock_.is_guest()) [[unlikely]] {
    return reclaimer_.free(block);
  }
  if (!block.is_easy_to_free()) [[unlikely]] {
    return reclaimer_.free(block);
  }
  blocks_.count_out(block);
  try {
    pools_.main().give_back(block);
    if (!lock_.has_chores()) return;
  } catch (...) {
    reporter_.defer_failed_free();
  }
  watchers_.tell_what_is_left();
}

/// A live block from the main pool's cache, or null.
[[gnu::always_inline]] inline Block* Engine::take_cached(std::size_t bytes, const AllocateOptions& options) {
  BlockCache& cache = pools_.main().cache();
  const bool may_be_cached = cache.covers(bytes) &&
                             BlockSupply::is_simple(options, blocks_.default_alignment()) &&
                             device_.allows_fast_path();
  Block* const block = may_be_cached ? cache.take_to_hand_out(bytes) : nullptr;
  if (block != nullptr) blocks_.count_in(*block, bytes);
  return block;
}

/// Frees a live block into that cache, if nothing else has a say.
[[gnu::always_inline]] inline bool Engine::try_cache(Block& block) noexcept {
  BlockCache& cache = pools_.main().cache();
  if (!cache.has_room_for(block) || !device_.allows_fast_path() || !block.is_easy_to_free()) return false;
  blocks_.ledger().remove(block);
  cache.put(block);
  return true;
}

// A cache hit is a leaf: all else is a tail call, so that it saves no registers and needs no stack.

void* Engine::do_allocate(std::size_t bytes, const AllocateOptions& options) {
  if (!lock_.try_lock()) return allocate_contended(bytes, options);
  const Block* const block = take_cached(bytes, options);
  if (block == nullptr) return allocate_and_unlock(bytes, options);
  void* const address = block->address;
  lock_.unlock_at_once();
  return address;
}

std::size_t Engine::do_deallocate(void* pointer) noexcept {
  if (!lock_.try_lock()) return deallocate_contended(pointer);
  Block* const block = blocks_.find(pointer);
  if (block == nullptr || !block->is_raw() || !try_cache(*block))
    return deallocate_and_unlock(pointer, block);
  const std::size_t bytes = block->size;
  lock_.unlock_at_once();
  return bytes;
}

[[gnu::noinline]] void* Engine::allocate_contended(std::size_t bytes, const AllocateOptions& options) {
  lock_.lock_after_failing();
  return allocate_and_unlock(bytes, options);
}

[[gnu::noinline]] void* Engine::allocate_and_unlock(std::size_t bytes, const AllocateOptions& options) {
  {
    const std::lock_guard guard(lock_, std::adopt_lock);
    if (const Block* const block = take_at_once(bytes, options)) [[likely]] {
      if (lock_.has_chores()) watchers_.tell_what_is_left();
      return block->address;
    }
  }
  return supply_.allocate_slowly(bytes, options);
}

[[gnu::noinline]] std::size_t Engine::deallocate_contended(void* pointer) noexcept {
  lock_.visit_after_failing();
  return deallocate_and_unlock(pointer, blocks_.find(pointer));
}

[[gnu::noinline]] std::size_t Engine::deallocate_and_unlock(void* pointer, Block* block) noexcept {
  if (block == nullptr || !block->is_unbound()) [[unlikely]] {
    lock_.unlock();
    raw_blocks_.free_elsewhere(pointer);
    return 0;
  }
  const std::size_t bytes = block->size;
  free_live(*block);
  lock_.unlock();
  return bytes;
}

Handle Engine::do_make_handle(std::size_t bytes, const AllocateOptions& options) {
  lock_.lock();
  Block* const block = take_cached(bytes, options);
  if (block == nullptr) return make_handle_and_unlock(bytes, options);
  Handle handle = bound_blocks_.attach(*block);
  lock_.unlock_at_once();
  return handle;
}

[[gnu::noinline]] Handle Engine::make_handle_and_unlock(std::size_t bytes, const AllocateOptions& options) {
  {
    const std::lock_guard guard(lock_, std::adopt_lock);
    if (Block* const block = take_at_once(bytes, options)) [[likely]] {
      if (!device_.allows_fast_path())
        block->users.store(0, std::memory_order_relaxed);  // No one has had its address yet.
      Handle handle = bound_blocks_.attach(*block);
      if (lock_.has_chores()) watchers_.tell_what_is_left();
      return handle;
    }
  }
  return bound_blocks_.make_handle(bytes, options);
}

void Engine::free_abandoned(Block& block) noexcept {
  // First, because the caller has just written the block's word, and the lock would wait for a read of that.
  lock_.lock_or_visit();
  if (block.has_migrated() || block.wrapper != nullptr) [[unlikely]] {
    lock_.unlock();
    return end_if(bound_blocks_.free(block));
  }
  free_live(block);
  if (!lock_.is_quiet() || !bound_blocks_.try_drop_holder()) [[unlikely]] {
    return end_if(bound_blocks_.drop_holder_and_unlock());
  }
  lock_.unlock_at_once();
}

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
