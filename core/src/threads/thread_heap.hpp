#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "core/internal/lessor.hpp"
#include "core/src/blocks/block_cache.hpp"
#include "core/src/blocks/block_table.hpp"
#include "core/src/support/pass.hpp"
#include "core/src/threads/inbox.hpp"

namespace berth::detail {

/// What one thread allocates from while several are busy: a cache, a shard and a `Tenant` of its own.
///
/// The caller is that thread, inside its `pass`, or else owns the lock. The heap counts apart from the
/// `Ledger` until it `settle`s. Meanwhile it may add no more live bytes than its *credit*, so that no peak
/// goes unseen.
class alignas(128) ThreadHeap {
 public:
  ThreadHeap(BlockTable& blocks, const SegmentTable& segments, Tenant& tenant);

  [[nodiscard]] Pass& pass() noexcept { return pass_; }
  [[nodiscard]] ShardId id() const noexcept { return id_; }
  [[nodiscard]] BlockShard& shard() noexcept { return shard_; }
  [[nodiscard]] Tenant& tenant() const noexcept { return tenant_; }
  [[nodiscard]] const BlockCache& cache() const noexcept { return cache_; }

  /// These return a live block, or null. The second also asks the tenant.
  [[nodiscard, gnu::always_inline]] Block* take_cached(std::size_t bytes) noexcept {
    Block* const block = cache_.covers(bytes) && bytes <= credit_ ? cache_.take_to_hand_out(bytes) : nullptr;
    if (block != nullptr) count_in(*block, bytes);
    return block;
  }
  [[nodiscard]] Block* take(std::size_t bytes) noexcept;
  [[gnu::always_inline]] void bind(Block& block, AllocatorInterface& engine) noexcept {
    ++added_holders_;
    block.bind(engine, ++bindings_, false);
  }

  /// These free a live block that is on one of its leases. The first takes a plain one, if the cache has
  /// room.
  [[nodiscard, gnu::always_inline]] bool try_cache(Block& block) noexcept {
    if (!cache_.has_room_for(block)) return false;
    count_out(block);
    cache_.put_plain(block);
    return true;
  }
  void free(Block& block) noexcept {
    count_out(block);
    block.free();
    give_back(block);
  }
  /// For a Handle's block that this thread has freed, in whichever heap.
  void drop_holder() noexcept { --added_holders_; }
  /// For another thread, inside its own pass. Returns false if the block has to be freed under the lock.
  [[nodiscard]] bool try_receive(Block& block) noexcept;
  /// Returns whether there was anything in it.
  bool empty_inbox() noexcept;
  void flush_cache() noexcept;

  // The caller owns the lock for the rest.

  struct Settlement {
    std::uint64_t calls;
    std::size_t added_holders;  ///< It wraps if there are fewer.
    std::size_t double_frees;
  };
  /// Enters the heap's counts in the ledger, and ends its credit.
  [[nodiscard]] Settlement settle() noexcept;
  void give_credit(std::size_t bytes) noexcept;
  /// How far it is below the most live bytes that it has asked for.
  [[nodiscard]] std::size_t credit_wanted() const noexcept {
    return most_live_bytes_ - std::min(most_live_bytes_, live_bytes_);
  }
  /// For a block that the ledger has counted out.
  void take_back(Block& block) noexcept {
    live_bytes_ -= block.size;
    give_back(block);
  }
  [[nodiscard]] std::size_t records() const noexcept {
    return shard_.chunks().size() * BlockSlab::chunk_size;
  }
  /// Adds spare records, and more of them as the heap grows. Throws `std::bad_alloc`.
  void restock();
  /// Ends its leases. Their blocks are the main pool's from here on, but keep their mark until `sweep`.
  void hand_over() noexcept;
  /// Takes some of those marks off. Returns whether all are gone, and so the heap may have leases again.
  [[nodiscard]] bool sweep() noexcept;

 private:
  [[gnu::always_inline]] void count_in(Block& block, std::size_t bytes) noexcept {
    credit_ -= bytes;
    ++allocations_;
    added_placed_bytes_ += block.placement.size;
    block.hand_out(bytes, true);
  }
  [[gnu::always_inline]] void count_out(const Block& block) noexcept {
    assert(block.is_on_lease() && block.shard() == id_);
    credit_ += block.size;
    ++frees_;
    added_placed_bytes_ -= block.placement.size;
  }
  [[nodiscard]] Block* try_take(std::size_t bytes) noexcept;
  void give_back(Block& block) noexcept;
  void release(Block& block) noexcept;

  Pass pass_;
  std::atomic<bool> has_mail_{false};  ///< The inbox is half full.
  ShardId id_;
  std::size_t credit_ = 0;
  std::uint64_t allocations_ = 0;
  std::size_t added_placed_bytes_ = 0;
  std::uint64_t frees_ = 0;
  std::size_t added_holders_ = 0;
  std::uint64_t bindings_ = 0;
  BlockCache cache_;
  Tenant& tenant_;
  const SegmentTable& segments_;
  BlockTable& blocks_;
  std::size_t alignment_;
  std::size_t given_credit_ = 0;
  std::size_t live_bytes_ = 0;  ///< As of the last settlement.
  std::size_t most_live_bytes_ = 0;
  std::size_t double_frees_ = 0;
  std::size_t chunks_to_sweep_ = 0;
  BlockShard shard_;
  Inbox inbox_;
};

}  // namespace berth::detail
