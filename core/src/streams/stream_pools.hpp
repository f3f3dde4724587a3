#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <utility>
#include <vector>

#include "core/src/streams/stream_order.hpp"

namespace berth::detail {

/// The pool that one of a runtime's streams allocates from.
struct StreamPool {
  Pool* pool = nullptr;
  ResolvedStream owner{};
  std::size_t blocks_in_use = 0;
  bool is_shared =
      false;  ///< It is for all the streams that find no other. It only borrows, and reuses nothing.
  bool is_named = false;    ///< It is part of a named pool.
  bool is_orphan = false;   ///< Its stream is known to be gone.
  bool is_settled = false;  ///< It has had no block in use since before the last wait for the device.
};

/// Keeps memory with the stream that it was allocated on, as PyTorch and CuPy promise. Their programs may
/// read a block on a second stream and order only the first after that, so no fence on the first makes the
/// block safe for a third. Only a wait for the whole device does.
///
/// The default stream uses the main pool. Every other has a pool of its own, and needs no event and no wait.
/// It has a further one for each named pool that it allocates in, whose own then stands for the main pool.
/// A stream may be destroyed at any time, so it is used only while it is allocating.
///
/// A stream's pool *borrows* a block from the main pool if it cannot grow, or if the policy cannot have a
/// second instance. That takes a wait, unless nothing was freed to the main pool since the last one.
///
/// The blocks of a captured graph are in such pools too, with or without a runtime.
///
/// The caller owns the lock.
class StreamPools {
 public:
  StreamPools(SegmentTable& segments, const Ledger& ledger, Pools& pools, StreamOrder& order) noexcept
      : segments_(segments), ledger_(ledger), all_pools_(pools), order_(order) {}

  /// `make_policy` is empty if there can be only the main pool's policy.
  void turn_on(Pools::MakePolicy make_policy) noexcept {
    assert(!is_on_ && ledger_.allocations == 0 && segments_.traits().addressable);
    make_policy_ = std::move(make_policy);
    is_on_ = true;
  }
  [[nodiscard]] bool is_on() const noexcept { return is_on_; }

  [[nodiscard]] bool has_any() const noexcept { return !pools_.empty(); }
  /// Whether work that Berth was never told of may be using free memory.
  [[nodiscard]] bool hide_uses() const noexcept { return is_on_ || has_any(); }
  [[nodiscard]] bool has_waiting() const noexcept { return !fenced_.empty() || !borrowed_.empty(); }

  /// A stream as a graph's pool knows it. Asking the driver for the stream's id would spoil a capture.
  [[nodiscard]] static ResolvedStream by_handle(Stream stream) noexcept {
    return {stream, by_handle_bit | reinterpret_cast<std::uintptr_t>(stream.native())};
  }

  /// The stream's part of the default pool, or null.
  [[nodiscard]] StreamPool* find(StreamId stream) noexcept {
    return latest_ != nullptr && latest_->owner.id == stream ? latest_ : search(all_pools_.unnamed(), stream);
  }
  /// Finds the stream's part of a pool, or gives it one.
  [[nodiscard]] StreamPool& open(NamedPool& named, const ResolvedStream& stream);
  [[nodiscard]] bool has(PoolId pool) const noexcept {
    return pool < by_id_.size() && by_id_[pool] != nullptr;
  }
  [[nodiscard]] bool is_in_default_pool(const Block& block) const noexcept {
    return has(block.pool()) && !pool_of(block).is_named;
  }
  [[nodiscard]] bool is_from(const Block& block, StreamId stream) const noexcept {
    return has(block.pool()) && pool_of(block).owner.id == stream;
  }
  [[nodiscard]] Stream stream_of(const Block& block) const noexcept {
    return has(block.pool()) ? pool_of(block).owner.stream : Stream();
  }

  // These return a block for the pool's stream, or null.

  /// From what the pool has ready.
  [[nodiscard]] Block* take(StreamPool& own, std::size_t bytes, const Request& request) {
    Block* block = own.pool->take_freed(bytes);
    if (block == nullptr && own.pool->has_policy()) {
      const SegmentTable::InOrderOf its_stream(segments_, own.owner.stream);
      block = own.pool->place(request);
    }
    if (block == nullptr && !borrowed_.empty()) block = take_borrowed(own, request.size);
    return count_use(own, block);
  }
  /// From all of the pool's free space, or else from new memory. The pool must have a policy.
  [[nodiscard]] Block* grow(StreamPool& own, std::size_t bytes, const Request& request);
  /// At this very place in the pool's pages.
  [[nodiscard]] Block* take_at(StreamPool& own, const Request& request, SegmentId segment,
                               std::size_t offset);
  /// Makes a block of the name's own pool the stream's. If it throws, that pool has the block back.
  [[nodiscard]] Block* borrow(NamedPool& named, const ResolvedStream& stream, Block& block);

  /// Takes a freed block.
  void retire(Block& block) {
    ++frees_;
    const bool has_other_users =
        block.has_streams() &&
        (block.streams().users.load(std::memory_order_relaxed) != 0 || block.fenced() != nullptr);
    has_other_users ? retire_behind_fences(block) : put_back(block);
  }

  /// Takes back the blocks that other streams have done with. If it `waits`, that is all of them.
  void collect(bool waits);
  /// Waits for the blocks that other streams still use, and gives back the borrowed ones that are free.
  /// Returns whether there was any of either.
  bool reclaim();
  /// The same, where free borrowed blocks have outgrown the live ones. Only their own sizes can reuse them.
  void limit_borrowed();
  /// As `Policy::trim`, while the pool's stream is allocating.
  void trim_own(StreamPool& own, std::size_t bytes);
  /// Releases their idle memory.
  void trim_all_but(const StreamPool* spared);

 private:
  static constexpr StreamId by_handle_bit = StreamId{1} << 62U;

  [[nodiscard]] StreamPool& pool_of(const Block& block) const noexcept { return *by_id_[block.pool()]; }
  [[nodiscard]] static Block* count_use(StreamPool& own, Block* block) noexcept {
    if (block == nullptr) return nullptr;
    BlockUses::arrive(*block, runtime_lane);
    ++own.blocks_in_use;
    own.is_settled = false;
    return block;
  }

  [[nodiscard]] StreamPool* search(const NamedPool& named, StreamId stream) noexcept;
  [[nodiscard]] bool is_full(const NamedPool& named) const noexcept;
  /// A pool that a new stream may take over, or null if it is better off with a new one.
  [[nodiscard]] StreamPool* find_spare(const NamedPool& named);
  [[nodiscard]] StreamPool& add_pool(NamedPool& named, bool is_shared);
  [[nodiscard]] Block* take_borrowed(const StreamPool& own, std::size_t size) noexcept;
  void retire_behind_fences(Block& block);
  /// For a block that only its pool's stream may still be using.
  void put_back(Block& block);
  void keep_borrowed(Block& block);
  void end_loan(Block& block);
  void flush_cache(Pool& pool);
  void wait_for_device();
  /// Changes whenever the main pool gets free space that unfinished work may still touch.
  [[nodiscard]] std::uint64_t main_version() const noexcept {
    return order_.is_asynchronous() ? order_.version() : ledger_.frees - frees_;
  }

  SegmentTable& segments_;
  const Ledger& ledger_;
  Pools& all_pools_;
  StreamOrder& order_;
  Pools::MakePolicy make_policy_;
  bool is_on_ = false;

  std::vector<std::unique_ptr<StreamPool>> pools_;
  std::vector<StreamPool*> by_id_;  ///< Null for the pools that are no stream's.
  StreamPool* latest_ = nullptr;    ///< Of those in the default pool.
  std::vector<Block*> fenced_;      ///< Freed, while a stream given to `record_stream` may be using them.
  std::multimap<std::pair<PoolId, std::size_t>, Block*> borrowed_;  ///< The free ones, by pool and size.
  std::size_t borrowed_bytes_ = 0;
  std::uint64_t frees_ = 0;
  std::uint64_t waited_version_ = 0;
};

}  // namespace berth::detail
