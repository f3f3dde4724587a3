#include "core/src/engine/engine.hpp"

// Allocating and freeing, as far as no other part has a say. Each call goes one of three ways: as the lock's
// favourite, in the thread's own heap, or under the lock. A cache hit on the first two is a leaf: all else is
// a tail call, so that it saves no registers and needs no stack.

namespace berth::detail {

// These are here and not in the parts, which reach each other through references: each of those would add a
// few percent to a call.

/// A live block for a simple request that the cache or the policy can serve with no fence. Otherwise null.
[[gnu::always_inline]] inline Block* Engine::take_at_once(std::size_t bytes, const AllocateOptions& options) {
  if (bytes - 1 >= BlockSupply::largest_size || !BlockSupply::is_simple(options, blocks_.default_alignment()))
    return nullptr;
  const auto stream = reinterpret_cast<std::uintptr_t>(options.stream.value_or(Stream()).native());
  Block* const block = device_.allows_fast_path() ? pools_.main().take(bytes, stream)
                                                  : supply_.take_on_main_lane(bytes, options);
  if (block != nullptr) blocks_.count_in(*block, bytes, !block->has_streams());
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

/// A plain block from the main pool's cache, or null.
[[gnu::always_inline]] inline Block* Engine::take_cached(std::size_t bytes) noexcept {
  BlockCache& cache = pools_.main().cache();
  Block* const block = cache.covers(bytes) ? cache.take_to_hand_out(bytes) : nullptr;
  if (block != nullptr) [[likely]] {
    blocks_.count_in(*block, bytes, true);
  }
  return block;
}

[[gnu::always_inline]] inline bool Engine::suits_a_heap(const AllocateOptions& options) const noexcept {
  return BlockSupply::is_simple(options, blocks_.default_alignment()) && device_.allows_fast_path();
}

[[gnu::always_inline]] inline Block* Engine::take_from_heaps(std::size_t bytes,
                                                             const AllocateOptions& options,
                                                             ThreadHeaps::Use use) {
  const bool suits = heaps_.is_divided() && bytes - 1 < BlockSupply::largest_size && suits_a_heap(options);
  return suits ? heaps_.allocate(bytes, use) : nullptr;
}

[[gnu::always_inline]] inline void Engine::lock_and_note_wait() noexcept {
  if (lock_.try_lock()) [[likely]] {
    return;
  }
  lock_.lock_after_failing();
  heaps_.note_wait();
}

[[gnu::always_inline]] inline void Engine::visit_and_note_wait() noexcept {
  if (!lock_.try_lock_or_visit()) [[unlikely]] {
    lock_.visit_after_failing();
    if (!lock_.is_guest()) heaps_.note_wait();
  }
  if (heaps_.is_divided() && !lock_.is_guest()) [[unlikely]] {
    heaps_.enrol();
  }
}

[[gnu::noinline]] void Engine::tell_and_unlock() noexcept {
  if (lock_.has_chores()) watchers_.tell_what_is_left();
  lock_.unlock();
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

std::size_t Engine::deallocate_and_unlock(void* pointer) noexcept {
  Block* const block = blocks_.find(pointer);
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

// Raw blocks.

// NOLINTBEGIN(misc-no-recursion): the second call has the default options.
void* Engine::do_allocate(std::size_t bytes, const AllocateOptions& options) {
  if (&options != &default_options || !device_.allows_fast_path()) [[unlikely]] {
    return allocate_with_options(bytes, options);
  }
  if (Pass& pass = lock_.favourites_pass(); pass.try_enter_if_own()) [[likely]] {
    const Block* const block = take_cached(bytes);
    if (block == nullptr) return allocate_as_favourite(bytes, pass);
    void* const address = block->address;
    pass.leave();
    return address;
  }
  ThreadHeap* const heap = heaps_.try_enter();
  if (heap == nullptr) return allocate_with_no_pass(bytes, default_options);
  const Block* const block = heap->take_cached(bytes);
  if (block == nullptr) return allocate_in_heap(bytes, *heap);
  void* const address = block->address;
  heap->pass().leave();
  return address;
}

[[gnu::noinline]] void* Engine::allocate_with_options(std::size_t bytes, const AllocateOptions& options) {
  return suits_a_heap(options) && !options.stream ? Engine::do_allocate(bytes, default_options)
                                                  : allocate_with_no_pass(bytes, options);
}
// NOLINTEND(misc-no-recursion)

[[gnu::noinline]] void* Engine::allocate_as_favourite(std::size_t bytes, Pass& pass) {
  lock_.hold_by(pass);
  AtExit unlock([this] { lock_.unlock(); });
  Block* const block = pools_.main().take_plain(bytes, blocks_, segments_);
  unlock.cancel();
  if (block == nullptr) [[unlikely]] {
    return allocate_and_unlock(bytes, default_options);
  }
  blocks_.count_in(*block, bytes, true);
  void* const address = block->address;
  if (!lock_.try_unlock_as_favourite(pass)) tell_and_unlock();
  return address;
}

[[gnu::noinline]] void* Engine::allocate_in_heap(std::size_t bytes, ThreadHeap& heap) {
  const Block* const block = bytes != 0 ? heap.take(bytes) : nullptr;
  heap.pass().leave();
  return block != nullptr ? block->address : allocate_with_no_pass(bytes, default_options);
}

[[gnu::noinline]] void* Engine::allocate_with_no_pass(std::size_t bytes, const AllocateOptions& options) {
  if (const Block* const block = take_from_heaps(bytes, options, ThreadHeaps::Use::raw))
    return block->address;
  lock_and_note_wait();
  return allocate_and_unlock(bytes, options);
}

std::size_t Engine::do_deallocate(void* pointer) noexcept {
  if (Pass& pass = lock_.favourites_pass(); pass.try_enter_if_own()) [[likely]] {
    const auto [block, link] = blocks_.main().index().locate(pointer);
    if (block == nullptr || !block->is_plain() || !device_.allows_fast_path()) [[unlikely]] {
      return deallocate_as_favourite(pointer, pass);
    }
    BlockCache& cache = pools_.main().cache();
    if (!cache.has_room_for(*block)) return give_back_as_favourite({block, link}, pass);
    const std::size_t bytes = block->size;
    blocks_.ledger().remove(*block);
    cache.put_plain(*block);
    pass.leave();
    return bytes;
  }
  ThreadHeap* const heap = heaps_.try_enter();
  if (heap == nullptr) return deallocate_with_no_pass(pointer);
  Block* const block = heap->shard().find(pointer);
  if (block == nullptr || !block->is_plain() || !block->is_on_lease()) [[unlikely]] {
    heap->pass().leave();
    return deallocate_with_no_pass(pointer);
  }
  const std::size_t bytes = block->size;
  if (!heap->try_cache(*block)) return deallocate_in_heap(*block, *heap);
  heap->pass().leave();
  return bytes;
}

[[gnu::noinline]] std::size_t Engine::give_back_as_favourite(BlockIndex::Entry entry, Pass& pass) noexcept {
  Block& block = *entry.block;
  const std::size_t bytes = block.size;
  lock_.hold_by(pass);
  blocks_.count_out(block);
  try {
    pools_.main().give_back_plain(entry, blocks_, segments_);
  } catch (...) {
    reporter_.defer_failed_free();
    lock_.add_chore();
  }
  if (!lock_.try_unlock_as_favourite(pass)) tell_and_unlock();
  return bytes;
}

[[gnu::noinline]] std::size_t Engine::deallocate_as_favourite(void* pointer, Pass& pass) noexcept {
  lock_.hold_by(pass);
  return deallocate_and_unlock(pointer);
}

[[gnu::noinline]] std::size_t Engine::deallocate_in_heap(Block& block, ThreadHeap& heap) noexcept {
  const std::size_t bytes = block.size;
  heap.free(block);
  heap.pass().leave();
  return bytes;
}

[[gnu::noinline]] std::size_t Engine::deallocate_with_no_pass(void* pointer) noexcept {
  if (pointer == nullptr) return 0;
  if (const std::size_t bytes = heaps_.is_divided() ? heaps_.try_free(pointer) : 0) return bytes;
  visit_and_note_wait();
  return deallocate_and_unlock(pointer);
}

// Handles.

Handle Engine::do_make_handle(std::size_t bytes, const AllocateOptions& options) {
  if (!suits_a_heap(options) || bytes == 0) return make_handle_with_no_pass(bytes, options);
  if (Pass& pass = lock_.favourites_pass(); pass.try_enter_if_own()) [[likely]] {
    Block* const block = take_cached(bytes);
    if (block == nullptr) {
      lock_.hold_by(pass);
      return make_handle_and_unlock(bytes, options);
    }
    Handle handle = bound_blocks_.attach(*block);
    pass.leave();
    return handle;
  }
  ThreadHeap* const heap = heaps_.try_enter();
  if (heap == nullptr) return make_handle_with_no_pass(bytes, options);
  Block* block = heap->take_cached(bytes);
  if (block == nullptr) block = heap->take(bytes);
  if (block != nullptr) heap->bind(*block, *this);
  heap->pass().leave();
  return block != nullptr ? HandleAccess::adopt(block) : make_handle_with_no_pass(bytes, options);
}

[[gnu::noinline]] Handle Engine::make_handle_with_no_pass(std::size_t bytes, const AllocateOptions& options) {
  if (Block* const block = take_from_heaps(bytes, options, ThreadHeaps::Use::handle))
    return HandleAccess::adopt(block);
  lock_and_note_wait();
  return make_handle_and_unlock(bytes, options);
}

[[gnu::noinline]] Handle Engine::make_handle_and_unlock(std::size_t bytes, const AllocateOptions& options) {
  {
    const std::lock_guard guard(lock_, std::adopt_lock);
    if (Block* const block = take_at_once(bytes, options)) [[likely]] {
      BlockUses::forget_users(*block);
      Handle handle = bound_blocks_.attach(*block);
      if (lock_.has_chores()) watchers_.tell_what_is_left();
      return handle;
    }
  }
  return bound_blocks_.make_handle(bytes, options);
}

void Engine::free_abandoned(Block& block) noexcept {
  if (block.has_migrated() || &block.allocator() != this) [[unlikely]] {
    return end_if(bound_blocks_.free(block));
  }
  if (heaps_.is_divided() && heaps_.try_free(block)) return;
  visit_and_note_wait();
  free_live(block);
  if (!lock_.is_quiet() || !bound_blocks_.try_drop_holder()) [[unlikely]] {
    return end_if(bound_blocks_.drop_holder_and_unlock());
  }
  lock_.unlock_at_once();
}

}  // namespace berth::detail
