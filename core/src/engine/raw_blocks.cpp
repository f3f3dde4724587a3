#include "core/src/engine/raw_blocks.hpp"

#include "core/internal/default_allocators.hpp"
#include "core/internal/process_lock.hpp"

namespace berth::detail {

[[gnu::cold, gnu::noinline]] void RawBlocks::free_elsewhere(void* pointer) noexcept {
  try {
    if (pointer == nullptr || DefaultAllocators::free_in(other_owner_of(pointer), pointer)) return;
    const Lock lock(lock_);
    blocks_.throw_bad_pointer(pointer);
  } catch (...) {
    reporter_.report_failed_free();
  }
}

std::shared_ptr<AllocatorInterface> RawBlocks::other_owner_of(const void* pointer) const {
  return !was_default() || owns(pointer) ? nullptr : DefaultAllocators::owner_of(pointer);
}

bool RawBlocks::owns(const void* pointer) const noexcept {
  const Lock lock = lock_or_visit(lock_);
  const Block* const block = blocks_.find(pointer);
  return block != nullptr && block->is_live();
}

bool RawBlocks::has_bytes(const void* pointer) const noexcept {
  const Lock lock = lock_or_visit(lock_);
  const Block* const block = blocks_.find(pointer);
  return block != nullptr && block->is_placed();
}

std::size_t RawBlocks::size_of(const void* pointer) const {
  const Lock lock = lock_or_visit(lock_);
  if (const Block* const block = blocks_.find(pointer); block == nullptr || !block->is_live())
    lock_.become_owner();
  return blocks_.live_block(pointer).size;
}

const Block& RawBlocks::require_raw(const void* pointer) const {
  const Lock lock = lock_or_visit(lock_);
  if (const Block* const block = blocks_.find(pointer); block == nullptr || !block->is_raw())
    lock_.become_owner();
  return blocks_.raw_block(pointer);
}

bool RawBlocks::resize_in_place(void* pointer, std::size_t bytes) {
  const Lock lock(lock_);
  Block& block = blocks_.raw_block(pointer);
  // On a stream the bytes that are added or shed would need fences, and a sub-buffer cannot change size.
  if (order_.is_asynchronous() || !device_.is_usable() || !device_.traits().addressable ||
      block.pool != main_pool)
    return false;
  // A block that always moves shows the pointers that were kept to it.
  if (blocks_.guard_bytes() != 0) return false;
  const std::size_t size = blocks_.rounded(bytes);
  std::optional<Placement> placement =
      size == block.placement.size ? block.placement : pool_.policy().resize(block.placement, size);
  // A cached neighbour may be all that is in the way. For a large block, a flush is cheaper than a copy.
  if (!placement && !pool_.cache().covers(bytes) && pool_.flush_cache()) {
    watchers_.recorder().flush();
    placement = pool_.policy().resize(block.placement, size);
  }
  if (placement && segments_.open(*placement) == nullptr) {
    // A limit of the process refuses the added bytes.
    const Placement kept = pool_.policy().resize(*placement, block.placement.size).value_or(*placement);
    blocks_.ledger().placed_bytes += block.is_live() ? kept.size - block.placement.size : 0;
    block.placement = kept;
    placement.reset();
  }
  placement ? change_size(block, *placement, bytes) : watchers_.tell_what_is_left();
  return placement.has_value();
}

void RawBlocks::truncate(const void* pointer, std::size_t bytes) {
  const Lock lock(lock_);
  Block& block = blocks_.raw_block(pointer);
  change_size(block, block.placement, bytes);
}

void RawBlocks::change_size(Block& block, const Placement& placement, std::size_t bytes) {
  Observers& observers = watchers_.observers();
  watchers_.checker().resize(block, placement, bytes);
  watchers_.recorder().resize(block, bytes);
  blocks_.ledger().remove(block);
  const BlockEvent before = observers.describe(block);
  segments_.pageable().note_vacated(std::exchange(block.placement, placement));
  block.size = bytes;
  blocks_.ledger().add(block);
  if (watchers_.has_any()) {
    const BlockEvent after = observers.describe(block);
    observers.tell(&Observer::on_free, before);
    observers.tell(&Observer::on_allocate, after);
  }
  watchers_.tell_what_is_left();
}

void RawBlocks::copy(const void* to, const void* from, std::size_t bytes, Stream stream) {
  const KnownStream known = order_.resolve(stream);
  Lock lock(lock_);
  Block& source = blocks_.live_block(from);
  const Location source_location = segments_.locate(source.placement);
  const Location target_location = segments_.locate(blocks_.live_block(to).placement);
  if (order_.is_asynchronous() && source.is_unbound()) {
    order_.uses().wait_for_all_uses(known, source);
    BlockUses::add_raw_use(source, known);
  }
  lock.unlock();
  device_.call([&](Backend& backend) { backend.copy(target_location, source_location, bytes, stream); });
}

bool RawBlocks::moves_pages(std::size_t bytes) const noexcept {
  return segments_.pageable().memory() != nullptr && bytes >= PageableMemory::large_block &&
         blocks_.guard_bytes() == 0;
}

void RawBlocks::move_pages(void* to, void* from, std::size_t bytes) {
  const ForkDelay delay;  // Or a child could find neither block whole.
  segments_.pageable().memory()->move(static_cast<std::byte*>(to), {static_cast<std::byte*>(from), bytes});
}

void RawBlocks::zero(const void* pointer, std::size_t offset, Stream stream) {
  Lock lock(lock_);
  const Block& block = blocks_.raw_block(pointer);
  const Location location = segments_.locate(block.placement) + offset;
  lock.unlock();
  device_.call([&](Backend& backend) { backend.clear(location, block.size - offset, stream); });
}

void RawBlocks::add_use(const void* pointer, Stream stream) {
  const KnownStream known = order_.resolve(stream);
  const Lock lock(lock_);
  Block& block = blocks_.raw_block(pointer);
  if (order_.is_asynchronous() && !stream_pools_.is_from(block, known.id))
    BlockUses::add_raw_use(block, known);
}

void RawBlocks::add_far_use(const void* pointer, Backend& owner, Stream stream) {
  const Lock lock(lock_);
  BlockUses::add_far_use(blocks_.raw_block(pointer), owner, stream);
}

}  // namespace berth::detail
