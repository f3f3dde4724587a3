#include "core/src/threads/thread_heap.hpp"

namespace berth::detail {
namespace {

/// Either takes some tens of microseconds.
constexpr std::size_t most_chunks_added = 32;
constexpr std::size_t most_chunks_swept = 128;

}  // namespace

ThreadHeap::ThreadHeap(BlockTable& blocks, const SegmentTable& segments, Tenant& tenant)
    : tenant_(tenant), segments_(segments), blocks_(blocks), alignment_(blocks.default_alignment()) {
  cache_.configure(unlimited, alignment_, blocks.limit());
  id_ = blocks.add_shard(shard_);
  pass_.give_to_this_thread();
}

Block* ThreadHeap::take(std::size_t bytes) noexcept {
  if (has_mail_.load(std::memory_order_relaxed)) [[unlikely]] {
    empty_inbox();
  }
  if (Block* const block = try_take(bytes)) [[likely]] {
    return block;
  }
  Block* const block = empty_inbox() ? try_take(bytes) : nullptr;
  most_live_bytes_ =
      std::max(most_live_bytes_, live_bytes_ + given_credit_ - credit_ + (block != nullptr ? 0 : bytes));
  return block;
}

[[gnu::always_inline]] inline Block* ThreadHeap::try_take(std::size_t bytes) noexcept try {
  if (Block* const cached = take_cached(bytes)) return cached;
  Block* const block = shard_.next_spare();
  if (block == nullptr || bytes > credit_) return nullptr;
  const std::optional<Placement> placement =
      tenant_.place({align_up(bytes, alignment_), alignment_, 0, block->id});
  if (!placement) return nullptr;
  shard_.enter(*block, *placement, segments_.address_of(*placement));
  block->set_pool(main_pool);
  block->set_alignment(alignment_);
  block->set_on_lease(true);
  count_in(*block, bytes);
  return block;
} catch (const std::bad_alloc&) {
  return nullptr;
}

void ThreadHeap::give_back(Block& block) noexcept {
  if (cache_.has_room_for(block)) return cache_.put(block);
  release(block);
  if (cache_.covers(block.size)) cache_.evict([this](Block& cached) { release(cached); });
}

[[gnu::always_inline]] inline void ThreadHeap::release(Block& block) noexcept {
  shard_.drop(block);
  tenant_.release(block.placement);
}

void ThreadHeap::flush_cache() noexcept {
  cache_.drain([this](Block& block) { release(block); });
}

bool ThreadHeap::try_receive(Block& block) noexcept {
  const std::size_t count = inbox_.try_add(block);
  if (count == Inbox::capacity / 2) has_mail_.store(true, std::memory_order_relaxed);
  return count != 0;
}

bool ThreadHeap::empty_inbox() noexcept {
  has_mail_.store(false, std::memory_order_relaxed);
  const std::span<Block* const> received = inbox_.take_all();
  for (const Block* const block : received) __builtin_prefetch(&block->origin, 1);
  for (Block* const block : received) block->is_sent() ? free(*block) : void(++double_frees_);
  return !received.empty();
}

ThreadHeap::Settlement ThreadHeap::settle() noexcept {
  const std::size_t added_live_bytes = std::exchange(given_credit_, 0) - std::exchange(credit_, 0);
  const std::uint64_t calls = allocations_ + frees_;
  live_bytes_ += added_live_bytes;
  Ledger& ledger = blocks_.ledger();
  ledger.live_bytes += added_live_bytes;
  ledger.placed_bytes += std::exchange(added_placed_bytes_, 0);
  ledger.allocations += std::exchange(allocations_, 0);
  ledger.frees += std::exchange(frees_, 0);
  blocks_.note_bindings(bindings_);
  return {calls, std::exchange(added_holders_, 0), std::exchange(double_frees_, 0)};
}

void ThreadHeap::give_credit(std::size_t bytes) noexcept {
  given_credit_ += bytes;
  credit_ += bytes;
  bindings_ = std::max(bindings_, blocks_.bindings());
}

void ThreadHeap::restock() {
  for (std::size_t left = std::min(shard_.chunks().size() / 4 + 1, most_chunks_added); left != 0; --left)
    blocks_.add_spares(id_);
}

void ThreadHeap::hand_over() noexcept {
  flush_cache();
  tenant_.hand_over();
  live_bytes_ = most_live_bytes_ = 0;
  chunks_to_sweep_ = shard_.chunks().size();
}

bool ThreadHeap::sweep() noexcept {
  for (std::size_t left = std::min(chunks_to_sweep_, most_chunks_swept); left != 0; --left) {
    const BlockId first = shard_.chunks()[--chunks_to_sweep_];
    for (BlockId id = first; id != first + BlockSlab::chunk_size; ++id)
      blocks_.by_id(id)->set_on_lease(false);
  }
  return chunks_to_sweep_ == 0;
}

}  // namespace berth::detail
