#include "core/src/streams/stream_pools.hpp"

#include <algorithm>
#include <cassert>

namespace berth::detail {
namespace {

/// The last pool is for all the streams that find no other. It only borrows, and reuses nothing.
constexpr Lane shared_lane = no_lane - 1;
constexpr std::size_t most_own_pools = shared_lane - first_pool_lane;
constexpr std::size_t idle_bytes_worth_no_wait = 64_MiB;

}  // namespace

StreamPools::Pool* StreamPools::search(StreamId stream) noexcept {
  for (const std::unique_ptr<Pool>& pool : pools_) {
    if (pool->owner.id == stream) return latest_ = pool.get();
  }
  return nullptr;
}

StreamPools::Pool& StreamPools::open(const ResolvedStream& stream) {
  if (Pool* const known = find(stream.id)) return *known;
  // A handle with a new id shows that the stream which had it is gone.
  for (const std::unique_ptr<Pool>& pool : pools_) pool->is_orphan |= pool->owner.stream == stream.stream;
  Pool* const spare = find_spare();
  if (spare == nullptr && pools_.size() >= most_own_pools)
    return pools_.size() > most_own_pools ? *pools_.back() : add_pool(false);
  Pool& pool = spare != nullptr ? *spare : add_pool(make_policy_ != nullptr);
  pool.owner = stream;
  pool.is_orphan = pool.is_settled = false;
  return pool;
}

StreamPools::Pool* StreamPools::find_spare() {
  const bool is_full = pools_.size() >= most_own_pools;
  Pool* spare = nullptr;
  for (const std::unique_ptr<Pool>& pool : pools_) {
    if (pool->blocks_in_use != 0 || pool->lane == shared_lane || !(pool->is_orphan || is_full)) continue;
    if (pool->is_settled) return pool.get();
    spare = pool.get();
  }
  // One wait settles all of them, so a few may gather first.
  const std::size_t idle_bytes = segments_.reserved_bytes() - ledger_.placed_bytes;
  if (spare == nullptr ||
      (!is_full && idle_bytes <= std::max(idle_bytes_worth_no_wait, ledger_.peak_live_bytes)))
    return nullptr;
  wait_for_device();
  return spare;
}

StreamPools::Pool& StreamPools::add_pool(bool has_policy) {
  auto pool = std::make_unique<Pool>();
  pool->lane = static_cast<Lane>(first_pool_lane + pools_.size());
  if (has_policy) {
    pool->policy = make_policy_();
    heap_.configure_like_own(pool->cache);
  }
  return *pools_.emplace_back(std::move(pool));
}

Block* StreamPools::grow(Pool& pool, std::size_t bytes, const Request& request) {
  assert(pool.policy != nullptr);
  if (!fenced_.empty()) collect(false);
  if (Block* const block = take(pool, bytes, request)) return block;
  flush_cache(pool);
  const SegmentTable::InOrderOf own(segments_, pool.owner.stream);
  Block* const block = heap_.place_by(*pool.policy, request);
  return hand_out(pool, block != nullptr ? block : heap_.grow_by(*pool.policy, request));
}

Block* StreamPools::borrow(const ResolvedStream& stream, Block& block) try {
  Pool& pool = open(stream);
  if (waited_version_ != heap_version()) wait_for_device();
  block.is_unusual = true;
  return hand_out(pool, &block);
} catch (...) {
  heap_.release(block);
  throw;
}

Block* StreamPools::take_borrowed(const Pool& pool, std::size_t size) noexcept {
  const auto found = borrowed_.find({pool.lane, size});
  if (found == borrowed_.end() || pool.lane == shared_lane) return nullptr;
  borrowed_bytes_ -= size;
  return borrowed_.extract(found).mapped();
}

void StreamPools::retire_behind_fences(Block& block) {
  block.kind = Block::Kind::pending;
  try {
    order_->uses().fence_all_uses(block);
    fenced_.push_back(&block);
  } catch (...) {
    // If this fails too the block stays pending for good, which loses its room but harms no one.
    order_->uses().wait_on_host(block);
    put_back(block);
  }
}

void StreamPools::put_back(Block& block) {
  Pool& pool = pool_of(block);
  --pool.blocks_in_use;
  if (block.is_unusual) return keep_borrowed(pool, block);
  if (!pool.cache.covers(block.size)) return release(pool, block);
  pool.cache.put(block);
  if (pool.cache.is_full()) flush_cache(pool);
}

void StreamPools::keep_borrowed(const Pool& pool, Block& block) {
  block.kind = Block::Kind::pending;
  try {
    borrowed_.emplace(std::pair(pool.lane, block.placement.size), &block);
    borrowed_bytes_ += block.placement.size;
  } catch (const std::bad_alloc&) {
    wait_for_device();
    return_to_heap(block);
  }
}

void StreamPools::release(Pool& pool, Block& block) {
  BlockUses::arrive(block, default_lane);
  const SegmentTable::InOrderOf any_stream(segments_, whole_device());  // The policy may release a segment.
  heap_.drop(block);
  pool.policy->release(block.placement);
}

void StreamPools::return_to_heap(Block& block) {
  BlockUses::arrive(block, default_lane);
  block.is_unusual = false;
  heap_.release(block);
}

void StreamPools::flush_cache(Pool& pool) {
  pool.cache.drain([&](Block& block) { release(pool, block); });
}

void StreamPools::collect(bool waits) {
  for (std::size_t index = fenced_.size(); index-- != 0;) {
    Block& block = *fenced_[index];
    if (waits) order_->uses().wait_on_host(block);
    if (!waits && !order_->uses().fences_are_reached(block)) continue;
    fenced_[index] = fenced_.back();
    fenced_.pop_back();
    put_back(block);
  }
}

bool StreamPools::reclaim() {
  if (fenced_.empty() && borrowed_.empty()) return false;
  wait_for_device();
  collect(true);  // Another device's stream may be among their users.
  while (!borrowed_.empty()) {
    Block& block = *borrowed_.extract(borrowed_.begin()).mapped();
    borrowed_bytes_ -= block.placement.size;
    return_to_heap(block);
  }
  return true;
}

void StreamPools::limit_borrowed() {
  if (!fenced_.empty()) collect(false);
  if (borrowed_bytes_ > ledger_.peak_live_bytes) reclaim();
}

void StreamPools::trim_own(Pool& pool, std::size_t bytes) {
  const SegmentTable::InOrderOf own(segments_, pool.owner.stream);
  pool.policy->trim(bytes);
}

void StreamPools::trim_all_but(const Pool* spared, std::size_t keep_bytes) {
  for (const std::unique_ptr<Pool>& pool : pools_) {
    if (pool.get() == spared || pool->policy == nullptr) continue;
    if (segments_.reserved_bytes() > keep_bytes) flush_cache(*pool);
    if (segments_.reserved_bytes() > keep_bytes) pool->policy->trim(segments_.reserved_bytes() - keep_bytes);
  }
}

void StreamPools::wait_for_device() {
  segments_.wait_for_device();
  waited_version_ = heap_version();
  for (const std::unique_ptr<Pool>& pool : pools_) pool->is_settled = pool->blocks_in_use == 0;
}

}  // namespace berth::detail
