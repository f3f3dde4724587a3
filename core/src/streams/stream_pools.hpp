#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <utility>
#include <vector>

#include "core/src/blocks/heap.hpp"
#include "core/src/blocks/ledger.hpp"
#include "core/src/streams/stream_order.hpp"

namespace berth::detail {

/// Keeps memory with the stream that it was allocated on, as PyTorch and CuPy promise. Their programs may
/// read a block on a second stream and order only the first after that, so no fence on the first makes the
/// block safe for a third. Only a wait for the whole device does.
///
/// The default stream uses the heap. Every other has a pool with a policy and a cache of its own, and needs
/// no event and no wait. A stream may be destroyed at any time, so it is used only while it is allocating.
///
/// A pool *borrows* a block from the heap if it cannot grow, or if the policy cannot have a second instance.
/// That takes a wait, unless nothing was freed to the heap since the last one.
///
/// The caller holds the lock.
class StreamPools {
 public:
  /// Empty if there can be only the heap's policy.
  using MakePolicy = std::function<std::unique_ptr<Policy>()>;

  struct Pool {
    ResolvedStream owner;
    Lane lane = 0;  ///< The `origin` of its blocks.
    BlockCache cache;
    std::unique_ptr<Policy> policy;
    std::size_t blocks_in_use = 0;
    bool is_orphan = false;   ///< Its stream is known to be gone.
    bool is_settled = false;  ///< It has had no block in use since before the last wait for the device.
  };

  /// `order` is null for a synchronous backend.
  StreamPools(Heap& heap, SegmentTable& segments, StreamOrder* order, const Ledger& ledger,
              MakePolicy make_policy) noexcept
      : heap_(heap),
        segments_(segments),
        order_(order),
        ledger_(ledger),
        make_policy_(std::move(make_policy)) {}

  [[nodiscard]] bool has_any() const noexcept { return !pools_.empty(); }
  [[nodiscard]] Pool* find(StreamId stream) noexcept {
    return latest_ != nullptr && latest_->owner.id == stream ? latest_ : search(stream);
  }
  /// Finds the stream's pool, or gives it one.
  [[nodiscard]] Pool& open(const ResolvedStream& stream);
  [[nodiscard]] bool is_from(const Block& block, StreamId stream) const noexcept {
    return block.is_in_stream_pool() && pool_of(block).owner.id == stream;
  }

  // These return a block for the pool's stream, or null.

  /// From what the pool has ready.
  [[nodiscard]] Block* take(Pool& pool, std::size_t bytes, const Request& request) {
    Block* block = pool.cache.covers(bytes) ? pool.cache.take(bytes) : nullptr;
    if (block == nullptr && pool.policy != nullptr) {
      const SegmentTable::InOrderOf own(segments_, pool.owner.stream);
      block = heap_.place_by(*pool.policy, request);
    }
    if (block == nullptr && !borrowed_.empty()) block = take_borrowed(pool, request.size);
    return hand_out(pool, block);
  }
  /// From all of the pool's free space, or else from new memory. The pool must have a policy.
  [[nodiscard]] Block* grow(Pool& pool, std::size_t bytes, const Request& request);
  /// Makes a block of the heap's the stream's. If it throws, the heap has the block back.
  [[nodiscard]] Block* borrow(const ResolvedStream& stream, Block& block);

  /// Takes a freed block.
  void retire(Block& block) {
    ++frees_;
    const bool has_other_users = block.users.load(std::memory_order_relaxed) != 0 || block.foreign != nullptr;
    has_other_users ? retire_behind_fences(block) : put_back(block);
  }

  /// Waits for the blocks that other streams still use, and gives the heap the borrowed ones that are free.
  /// Returns whether there was any of either.
  bool reclaim();
  /// The same, where free borrowed blocks have outgrown the live ones. Only their own sizes can reuse them.
  void limit_borrowed();
  /// As `Policy::trim`, while the pool's stream is allocating.
  void trim_own(Pool& pool, std::size_t bytes);
  /// Releases idle memory until no more than `keep_bytes` is reserved. The caller sets the table's stream.
  void trim_all_but(const Pool* spared, std::size_t keep_bytes);

  template <class Visitor>
  void for_each_policy(Visitor visit) const {
    for (const std::unique_ptr<Pool>& pool : pools_) {
      if (pool->policy != nullptr) visit(*pool->policy);
    }
  }

 private:
  [[nodiscard]] Pool& pool_of(const Block& block) const noexcept {
    return *pools_[block.origin.load(std::memory_order_relaxed) - first_pool_lane];
  }
  [[nodiscard]] static Block* hand_out(Pool& pool, Block* block) noexcept {
    if (block == nullptr) return nullptr;
    BlockUses::arrive(*block, pool.lane);
    ++pool.blocks_in_use;
    pool.is_settled = false;
    return block;
  }

  [[nodiscard]] Pool* search(StreamId stream) noexcept;
  /// A pool that a new stream may take over, or null if it is better off with a new one.
  [[nodiscard]] Pool* find_spare();
  [[nodiscard]] Pool& add_pool(bool has_policy);
  [[nodiscard]] Block* take_borrowed(const Pool& pool, std::size_t size) noexcept;
  void retire_behind_fences(Block& block);
  /// For a block that only its pool's stream may still be using.
  void put_back(Block& block);
  void keep_borrowed(const Pool& pool, Block& block);
  void release(Pool& pool, Block& block);
  void return_to_heap(Block& block);
  void flush_cache(Pool& pool);
  void collect(bool waits);
  void wait_for_device();
  /// Changes whenever the heap gets free space that unfinished work may still touch.
  [[nodiscard]] std::uint64_t heap_version() const noexcept {
    return order_ != nullptr ? order_->version() : ledger_.frees - frees_;
  }

  Heap& heap_;
  SegmentTable& segments_;
  StreamOrder* order_;
  const Ledger& ledger_;
  MakePolicy make_policy_;

  std::vector<std::unique_ptr<Pool>> pools_;  ///< By lane.
  Pool* latest_ = nullptr;
  std::vector<Block*> fenced_;  ///< Freed, while a stream given to `record_stream` may be using them.
  std::multimap<std::pair<Lane, std::size_t>, Block*> borrowed_;  ///< The free ones, by pool and size.
  std::size_t borrowed_bytes_ = 0;
  std::uint64_t frees_ = 0;
  std::uint64_t waited_version_ = 0;
};

}  // namespace berth::detail
