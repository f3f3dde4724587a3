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
  return block != nullptr && block->has_memory();
}

std::size_t RawBlocks::size_of(const void* pointer) const {
  const Lock lock = lock_or_visit(lock_);
  return live_block(pointer).size;
}

const Block& RawBlocks::live_block(const void* pointer) const {
  if (const Block* const block = blocks_.find(pointer); block == nullptr || !block->is_live())
    lock_.become_owner();
  return blocks_.live_block(pointer);
}

void RawBlocks::require_raw(const void* pointer) const {
  const Lock lock = lock_or_visit(lock_);
  if (const Block* const block = blocks_.find(pointer); block == nullptr || !block->is_raw())
    lock_.become_owner();
  static_cast<void>(blocks_.raw_block(pointer));
}

void RawBlocks::copy(const void* to, const void* from, std::size_t bytes, Stream stream, Purpose purpose) {
  const KnownStream known = order_.resolve(stream);
  Lock lock(lock_);
  Block& source = blocks_.live_block(from);
  const Block& target = blocks_.live_block(to);
  const PoolUse source_use(pools_, source);
  const PoolUse target_use(pools_, target);
  const Location source_location = segments_.locate(source.placement);
  const Location target_location = segments_.locate(target.placement);
  if (order_.is_asynchronous() && source.is_unbound()) {
    order_.uses().wait_for_all_uses(known, source);
    BlockUses::add_raw_use(source, known);
  }
  if (purpose == Purpose::reallocation) blocks_.ledger().copied_bytes += bytes;
  lock.unlock();
  device_.call([&](Backend& backend) { backend.copy(target_location, source_location, bytes, stream); });
}

void RawBlocks::move_pages(void* to, void* from, std::size_t bytes) {
  const ForkDelay delay;  // Or a child could find neither block whole.
  const Lock lock(lock_);
  const PoolUse source_use(pools_, blocks_.raw_block(from));
  const PoolUse target_use(pools_, blocks_.raw_block(to));
  std::size_t remapped = 0;
  {
    const Unlocked unlocked(lock_);
    remapped = segments_.pageable().memory()->move(static_cast<std::byte*>(to),
                                                   {static_cast<std::byte*>(from), bytes});
  }
  segments_.count_remapped(remapped);
  blocks_.ledger().copied_bytes += bytes - remapped;
}

void RawBlocks::zero(const void* pointer, std::size_t offset, Stream stream) {
  Lock lock(lock_);
  const Block& block = blocks_.raw_block(pointer);
  const PoolUse use(pools_, block);
  const Location location = segments_.locate(block.placement) + offset;
  lock.unlock();
  device_.call([&](Backend& backend) { backend.clear(location, block.size - offset, stream); });
}

void RawBlocks::add_use(const void* pointer, Stream stream) {
  const std::optional<KnownStream> known = order_.resolve_unless_captured(stream);
  const Lock lock(lock_);
  Block& block = blocks_.raw_block(pointer);
  if (!order_.is_asynchronous() || stream_pools_.is_from(block, StreamPools::by_handle(stream).id)) return;
  const bool is_a_graphs = pools_.named_of(block).has_graphs && stream_pools_.has(block.pool());
  if (known && !(is_a_graphs && order_.is_captured(*known))) {
    if (!stream_pools_.is_from(block, known->id)) BlockUses::add_raw_use(block, *known);
  } else if (captures_.any() && (is_a_graphs || stream_pools_.is_on())) {
    if (block.is_live()) captures_.note_use(block);
  } else {
    throw Error(ErrorCode::capture_unsupported,
                is_a_graphs ? "a second stream of a graph may use a block only within a scope of its pool"
                            : "the stream is being captured into a graph, which may use the block at every "
                              "launch: free it after the graph, or allocate it in the graph's pool");
  }
}

void RawBlocks::add_far_use(const void* pointer, Backend& owner, Stream stream) {
  const Lock lock(lock_);
  BlockUses::add_far_use(blocks_.raw_block(pointer), owner, stream);
}

}  // namespace berth::detail
