#include "core/src/engine/bound_blocks.hpp"

#include "core/internal/text.hpp"
#include "core/src/engine/migrations.hpp"

namespace berth::detail {

Handle BoundBlocks::make_handle(std::size_t bytes, const AllocateOptions& options) {
  const BriefHolds::Scope hold(brief_holds_);  // The lock may be dropped while the block is still raw.
  Lock lock(lock_, std::defer_lock);
  Block* const block = supply_.take_slowly(lock, bytes, options);
  if (!lock) return {};
  if (block == nullptr) {
    lock.unlock();
    supply_.throw_shortage(bytes);
  }
  try {
    pools_.require_open(*block);  // Telling the watchers has dropped the lock.
    uses_.end_raw_uses(*block);
  } catch (...) {
    reclaimer_.free(*block);
    throw;
  }
  watchers_.recorder().bind(*block);
  BlockUses::forget_users(*block);
  return attach(*block);
}

void BoundBlocks::bind(void* pointer, Handle& handle) {
  if (handle)
    reporter_.throw_misuse(ErrorCode::handle_not_empty, "the Handle already holds a block: reset it first");
  if (pointer == nullptr) return;
  const Lock lock(lock_);
  device_.require_usable();
  if (blocks_.live_block(pointer).is_bound())
    reporter_.throw_misuse(ErrorCode::already_bound,
                           format_pointer(pointer) + " is already bound to a Handle");
  Block& block = blocks_.raw_block(pointer);
  pools_.require_open(block);
  if (stream_pools_.has(block.pool()))
    reporter_.throw_misuse(ErrorCode::foreign_pointer,
                           format_pointer(pointer) + " belongs to a runtime's stream, and cannot be bound");
  uses_.end_raw_uses(block);
  reclaimer_.untrack(block);  // A wrapper may have kept it from an earlier Handle.
  watchers_.recorder().bind(block);
  handle = attach(block);
}

void BoundBlocks::set_wrapper(Block& block, const Wrappers::Wrapper& wrapper) {
  Wrappers::Wrapper inner;  // Declared first, so that it ends unlocked.
  const Lock lock = lock_or_visit(lock_);
  wrappers_.add_block(wrapper);
  inner = take_wrapper(block);
  block.set_wrapper(*wrapper);
}

void* BoundBlocks::unbind(Handle& handle) {
  Block* const block = Block::of(handle);
  if (block == nullptr) return nullptr;

  std::shared_ptr<AllocatorInterface> wrapper;  // Declared first, so that it ends unlocked.
  Pin own = handle.pin();                       // Waits for any move, and keeps the next one away.
  Lock lock(lock_);
  if (!block->try_disown()) {
    reporter_.throw_misuse(ErrorCode::block_pinned, "the block at " + format_pointer(block->address) +
                                                        " cannot be unbound while it has a pin");
  }
  HandleAccess::release(handle);
  HandleAccess::release(own);
  watchers_.recorder().unpin(*block);
  watchers_.recorder().unbind(*block);
  reclaimer_.untrack(*block);
  wrapper = take_wrapper(*block);
  block->unbind();
  assert(holders_ > 1);  // The caller has the allocator.
  --holders_;
  lock.unlock();
  Migrations::end(*block);
  return block->address;
}

bool BoundBlocks::free(Block& block) noexcept {
  Migrations::end(block);
  if (&block.allocator() != &engine_) return free_through_wrapper(block);
  lock_.lock_or_visit();
  reclaimer_.free(block);
  return drop_holder_and_unlock();
}

bool BoundBlocks::free_through_wrapper(Block& block) noexcept {
  // Leaving this to the rebalance would call the wrapper from a thread that may be inside it.
  Lock lock = lock_or_visit(lock_);
  for (Backoff backoff; block.is_claimed();) {
    const Unlocked unlocked(lock_, Unlocked::Return::as_owner_or_guest);
    backoff.pause();
  }
  Wrappers::Wrapper wrapper = take_wrapper(block);
  block.unbind();
  {
    const BriefHolds::Scope hold(brief_holds_);
    lock.unlock();
    wrapper->deallocate(block.address);
  }
  wrapper.reset();
  return drop_hold();
}

void BoundBlocks::add_hold() noexcept {
  const Lock lock = lock_or_visit(lock_);
  ++holders_;
}

bool BoundBlocks::drop_hold() noexcept {
  lock_.lock_or_visit();
  return drop_holder_and_unlock();
}

}  // namespace berth::detail
