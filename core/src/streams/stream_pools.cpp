#include "core/src/streams/stream_pools.hpp"

#include <algorithm>
#include <cassert>

namespace berth::detail {
namespace {

constexpr std::size_t most_own_pools = 190;
constexpr std::ptrdiff_t streams_of_any_graph = 128;
constexpr std::size_t idle_bytes_worth_no_wait = 64_MiB;

}  // namespace

StreamPool* StreamPools::search(const NamedPool& named, StreamId stream) noexcept {
  for (const std::unique_ptr<StreamPool>& pool : pools_) {
    if (pool->owner.id != stream || &pool->pool->named() != &named) continue;
    if (named.is_default()) latest_ = pool.get();
    return pool.get();
  }
  return nullptr;
}

StreamPool& StreamPools::open(NamedPool& named, const ResolvedStream& stream) {
  if (StreamPool* const known = search(named, stream.id)) return *known;
  // A handle with a new id shows that the stream which had it is gone.
  for (const std::unique_ptr<StreamPool>& pool : pools_) {
    pool->is_orphan |= pool->owner.stream == stream.stream && pool->owner.id != stream.id &&
                       ((pool->owner.id | stream.id) & by_handle_bit) == 0;
  }
  StreamPool* const spare = find_spare(named);
  if (spare == nullptr && is_full(named)) {
    const auto shared = std::ranges::find_if(pools_, [&](const std::unique_ptr<StreamPool>& pool) {
      return pool->is_shared && &pool->pool->named() == &named;
    });
    return shared != pools_.end() ? **shared : add_pool(named, true);
  }
  StreamPool& pool = spare != nullptr ? *spare : add_pool(named, false);
  pool.owner = stream;
  pool.is_orphan = pool.is_settled = false;
  return pool;
}

bool StreamPools::is_full(const NamedPool& named) const noexcept {
  // A graph cannot borrow, so its pool does not count on what the others have left.
  const auto is_its_own = [&](const std::unique_ptr<StreamPool>& pool) {
    return &pool->pool->named() == &named;
  };
  return pools_.size() >= most_own_pools &&
         (!named.has_graphs || std::ranges::count_if(pools_, is_its_own) >= streams_of_any_graph);
}

StreamPool* StreamPools::find_spare(const NamedPool& named) {
  const bool is_full = this->is_full(named);
  StreamPool* spare = nullptr;
  for (const std::unique_ptr<StreamPool>& pool : pools_) {
    if (pool->blocks_in_use != 0 || pool->is_shared || &pool->pool->named() != &named ||
        !(pool->is_orphan || is_full))
      continue;
    if (pool->is_settled) return pool.get();
    spare = pool.get();
  }
  // One wait settles all of them, so a few may gather first.
  const std::size_t idle_bytes = segments_.reserved_bytes() - ledger_.placed_bytes;
  if (spare == nullptr || !segments_.may_wait_for_device() ||
      (!is_full && idle_bytes <= std::max(idle_bytes_worth_no_wait, ledger_.peak_live_bytes)))
    return nullptr;
  wait_for_device();
  return spare;
}

StreamPool& StreamPools::add_pool(NamedPool& named, bool is_shared) {
  const Pools::MakePolicy& make_policy = named.is_default() ? make_policy_ : all_pools_.own_policy();
  // What may fail comes first, so that the lists of pools stay in step.
  pools_.reserve(pools_.size() + 1);
  by_id_.resize(all_pools_.size() + 1);
  auto own = std::make_unique<StreamPool>();
  own->pool = &all_pools_.add(named, is_shared ? nullptr : make_policy);
  own->is_shared = is_shared;
  own->is_named = !named.is_default();
  by_id_[own->pool->id()] = own.get();
  return *pools_.emplace_back(std::move(own));
}

Block* StreamPools::grow(StreamPool& own, std::size_t bytes, const Request& request) {
  assert(own.pool->has_policy());
  if (!fenced_.empty()) collect(false);
  if (Block* const block = take(own, bytes, request)) return block;
  flush_cache(*own.pool);
  const SegmentTable::InOrderOf its_stream(segments_, own.owner.stream);
  Block* const block = own.pool->place(request);
  return count_use(own, block != nullptr ? block : own.pool->grow(request));
}

Block* StreamPools::take_at(StreamPool& own, const Request& request, SegmentId segment, std::size_t offset) {
  if (!own.pool->has_policy()) return nullptr;
  collect(true);
  flush_cache(*own.pool);
  return count_use(own, own.pool->place_at(request, segment, offset));
}

Block* StreamPools::borrow(NamedPool& named, const ResolvedStream& stream, Block& block) try {
  StreamPool& own = open(named, stream);
  if (waited_version_ != main_version()) wait_for_device();
  block.lend_to(own.pool->id());
  return count_use(own, &block);
} catch (...) {
  all_pools_.of(block).release(block);
  throw;
}

Block* StreamPools::take_borrowed(const StreamPool& own, std::size_t size) noexcept {
  const auto found = borrowed_.find({own.pool->id(), size});
  if (found == borrowed_.end() || own.is_shared) return nullptr;
  borrowed_bytes_ -= size;
  found->second->take();
  return borrowed_.extract(found).mapped();
}

void StreamPools::retire_behind_fences(Block& block) {
  block.hold();
  try {
    order_.uses().fence_all_uses(block);
    fenced_.push_back(&block);
  } catch (...) {
    // If this fails too the block stays held for good, which loses its room but harms no one.
    order_.uses().wait_on_host(block);
    put_back(block);
  }
}

void StreamPools::put_back(Block& block) {
  StreamPool& own = pool_of(block);
  assert(own.blocks_in_use != 0);
  --own.blocks_in_use;
  BlockUses::arrive(block, default_lane);
  if (block.is_borrowed()) return keep_borrowed(block);
  const SegmentTable::InOrderOf any_stream(segments_, whole_device());  // The policy may release a segment.
  own.pool->give_back(block);
  if (own.pool->cache().is_full()) own.pool->flush_cache();
}

void StreamPools::keep_borrowed(Block& block) {
  block.hold();
  try {
    borrowed_.emplace(std::pair(block.pool(), block.placement.size), &block);
    borrowed_bytes_ += block.placement.size;
  } catch (const std::bad_alloc&) {
    wait_for_device();
    end_loan(block);
  }
}

void StreamPools::end_loan(Block& block) {
  Pool& lender = all_pools_.placer_of(block);
  block.end_loan(lender.id());
  lender.release(block);
}

void StreamPools::flush_cache(Pool& pool) {
  const SegmentTable::InOrderOf any_stream(segments_, whole_device());
  pool.flush_cache();
}

void StreamPools::collect(bool waits) {
  for (std::size_t index = fenced_.size(); index-- != 0;) {
    Block& block = *fenced_[index];
    if (waits) order_.uses().wait_on_host(block);
    if (!waits && !order_.uses().fences_are_reached(block)) continue;
    fenced_[index] = fenced_.back();
    fenced_.pop_back();
    put_back(block);
  }
}

bool StreamPools::reclaim() {
  if (!has_waiting() || !segments_.may_wait_for_device()) return false;
  wait_for_device();
  collect(true);  // Another device's stream may be among their users.
  while (!borrowed_.empty()) {
    Block& block = *borrowed_.extract(borrowed_.begin()).mapped();
    borrowed_bytes_ -= block.placement.size;
    end_loan(block);
  }
  return true;
}

void StreamPools::limit_borrowed() {
  if (!fenced_.empty()) collect(false);
  if (borrowed_bytes_ > ledger_.peak_live_bytes) reclaim();
}

void StreamPools::trim_own(StreamPool& own, std::size_t bytes) {
  const SegmentTable::InOrderOf its_stream(segments_, own.owner.stream);
  own.pool->policy().trim(bytes);
}

void StreamPools::trim_all_but(const StreamPool* spared) {
  const SegmentTable::InOrderOf any_stream(segments_, whole_device());
  for (const std::unique_ptr<StreamPool>& own : pools_) {
    if (own.get() == spared || !own->pool->has_policy() || !own->pool->named().shares_idle_memory()) continue;
    own->pool->flush_cache();
    if (segments_.reserved_bytes() != 0) own->pool->policy().trim(segments_.reserved_bytes());
  }
}

void StreamPools::wait_for_device() {
  const std::uint64_t version = main_version();
  segments_.wait_for_device();
  waited_version_ = version;
  for (const std::unique_ptr<StreamPool>& pool : pools_) pool->is_settled = pool->blocks_in_use == 0;
}

}  // namespace berth::detail
