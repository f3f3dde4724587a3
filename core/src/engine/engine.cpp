#include "core/src/engine/engine.hpp"

// The engine's calls. Its beginning and its end are in engine_lifetime.cpp.

namespace berth::detail {

// A cache hit is a leaf: all else is a tail call, so that it saves no registers and needs no stack.

void* Engine::do_allocate(std::size_t bytes, const AllocateOptions& options) {
  if (!lock_.try_lock()) return allocate_contended(bytes, options);
  BlockCache& cache = pools_.main().cache();
  const bool may_be_cached = cache.covers(bytes) &&
                             BlockSupply::is_simple(options, blocks_.default_alignment()) &&
                             device_.allows_fast_path();
  Block* const block = may_be_cached ? cache.take(bytes) : nullptr;
  if (block == nullptr) return allocate_and_unlock(bytes, options);
  blocks_.count_in(*block, bytes);
  void* const address = block->address;
  lock_.unlock_at_once();
  return address;
}

std::size_t Engine::do_deallocate(void* pointer) noexcept {
  if (!lock_.try_lock()) return deallocate_contended(pointer);
  BlockCache& cache = pools_.main().cache();
  Block* const block = blocks_.find(pointer);
  const bool is_for_cache = block != nullptr && block->is(Block::State::raw) && device_.allows_fast_path() &&
                            block->is_easy_to_free() && cache.has_room_for(*block);
  if (!is_for_cache) return deallocate_and_unlock(pointer, block);
  blocks_.count_out(*block);
  cache.put(*block);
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
    if (const Block* const block = supply_.take_at_once(bytes, options)) [[likely]] {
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
  return raw_blocks_.free_and_unlock(pointer, block);
}

Handle Engine::do_make_handle(std::size_t bytes, const AllocateOptions& options) {
  Handle handle = bound_blocks_.make_handle(bytes, options);
  if (!handle && bytes != 0) throw_out_of_memory(bytes);
  return handle;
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
  segments_.returns().send();
  watchers_.tell_what_is_left();
  return result;
}

std::size_t Engine::do_trim(const TrimOptions& options) {
  if (tiering_ != nullptr) tiering_->trim_tiers();
  const Lock lock(lock_);
  device_.require_usable();
  watchers_.recorder().trim(options.keep_bytes);
  watchers_.checker().check_free_memory();
  const std::size_t released = reclaimer_.trim(options.keep_bytes);
  segments_.returns().send();  // Not as a chore, so that the caller gets the backend's failure.
  watchers_.tell_what_is_left();
  return released;
}

void Engine::do_chores() noexcept {
  reclaimer_.finish_queued_frees();
  watchers_.recorder().write_rows();
  try {
    segments_.returns().send();
  } catch (...) {
    reporter_.defer_failed_free();
  }
}

void Engine::end_step() {
  const Lock lock(lock_);
  device_.require_usable();
  watchers_.recorder().mark();
  pools_.for_each_policy([](Policy& policy) { policy.end_step(); });
}

void Engine::flush_cache() {
  const Lock lock(lock_);
  if (pools_.main().flush_cache()) watchers_.recorder().flush();
}

void Engine::restart_peaks() noexcept {
  const Lock lock(lock_);
  blocks_.ledger().peak_live_bytes = blocks_.ledger().live_bytes;
  segments_.reset_peak();
  if (tiering_ != nullptr) tiering_->reset_peaks();
}

}  // namespace berth::detail
