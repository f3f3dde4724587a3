#pragma once

#include <cstddef>
#include <memory>
#include <utility>

#include <berth/policy.hpp>

#include "core/internal/slab.hpp"
#include "core/src/blocks/block_cache.hpp"
#include "core/src/blocks/block_index.hpp"
#include "core/src/segments/segment_table.hpp"

namespace berth::detail {

/// Turns the policy's placements into blocks with addresses, and back. It knows nothing of streams or
/// Handles. The caller holds the lock.
class Heap final : public BlockView {
 public:
  Heap(const BackendTraits& backend, SegmentTable& segments);
  Heap(const Heap&) = delete;
  Heap& operator=(const Heap&) = delete;
  ~Heap() = default;

  /// `limit` is the most that blocks can take in all.
  void start(std::unique_ptr<Policy> policy, std::size_t limit, bool may_cache);
  /// Destroys the policy. Blocks that are left can only be dropped.
  void stop() noexcept { policy_.reset(); }
  [[nodiscard]] Policy& policy() const noexcept { return *policy_; }

  /// A block with the default alignment, from the cache or from the segments that the policy holds.
  [[nodiscard]] Block* take(std::size_t bytes, StreamId stream, std::size_t live_bytes) {
    if (cache_.covers(bytes)) {
      if (Block* const block = cache_.take(bytes)) return block;
    } else if (last_freed_ != nullptr && last_freed_->size == bytes) {
      return std::exchange(last_freed_, nullptr);
    } else if (cache_.obstructs(bytes, live_bytes)) {
      flush_cache();
    }
    keep_as_last_freed(nullptr);
    return place({align_up(bytes, alignment_), alignment_, stream});
  }

  /// Whether the cache is for requests of `bytes`.
  [[nodiscard]] bool caches(std::size_t bytes) const noexcept { return cache_.covers(bytes); }
  [[nodiscard]] Block* take_cached(std::size_t bytes) noexcept { return cache_.take(bytes); }
  /// Takes back a block if the cache is for its size and has room.
  [[nodiscard]] bool try_cache(Block& block) noexcept {
    if (!cache_.covers(block.size) || cache_.is_full()) return false;
    block.alignment_log2 = alignment_log2_;
    cache_.put(block);
    return true;
  }

  /// These fill in `request.block`, and return null if the policy has no place. They place a new block, or
  /// one that is `returning` from a tier.
  [[nodiscard]] Block* place(Request request) { return admit<&Policy::place>(*policy_, request); }
  [[nodiscard]] Block* place(Request request, Block* returning) {
    return returning != nullptr ? readmit(request, *returning, &Policy::place) : place(request);
  }
  [[nodiscard]] Block* grow(Request request, Block* returning) {
    return returning != nullptr ? readmit(request, *returning, &Policy::grow) : grow_by(*policy_, request);
  }
  /// The same with the policy of a stream's pool, to which the caller must give the place back.
  [[nodiscard]] Block* place_by(Policy& policy, Request request) {
    return admit<&Policy::place>(policy, request);
  }
  [[nodiscard]] Block* grow_by(Policy& policy, Request request) {
    return admit<&Policy::grow>(policy, request);
  }
  void configure_like_own(BlockCache& cache) const { cache.configure_like(cache_); }

  /// Gives a block's place back to the policy, and keeps its record. It has no place even if the policy
  /// throws.
  void displace(Block& block);

  /// Takes back a block that nothing uses any more. It is gone even if the policy throws.
  void give_back(Block& block) {
    if (try_cache(block)) return;
    const bool found_cache_full = cache_.covers(block.size);
    if (!found_cache_full && keeps_last_freed_) return keep_as_last_freed(&block);
    release(block);
    // What fills it may be sizes that will never come again.
    if (found_cache_full) flush_cache();
  }

  /// As `give_back`, past the cache.
  void release(Block& block) {
    drop(block);
    policy_->release(block.placement);
  }

  /// Forgets a block without telling the policy.
  void drop(Block& block) noexcept {
    index_.erase(block);
    if (block.is_placed()) close(block.placement, block.address);
    block.kind = Block::Kind::spare;
    records_->put_back(block);
  }

  /// Returns whether there was anything to flush.
  bool flush_cache();

  /// The pointer that users hold for a placement. Pair it with `close` or `relocate`.
  [[nodiscard]] void* open(const Placement& placement);
  void close(const Placement& placement, void* address) noexcept {
    if (!addressable_) segments_.close_object(placement, address);
  }
  void relocate(Block& block, const Placement& placement, void* address) noexcept;

  /// The block at `address`, live or not, or null.
  [[nodiscard]] Block* find(const void* address) const noexcept { return index_.find(address); }
  [[nodiscard]] const std::shared_ptr<Slab<Block>>& records() const noexcept { return records_; }
  [[nodiscard]] std::size_t default_alignment() const noexcept { return alignment_; }
  [[nodiscard]] bool allows_reuse() const noexcept { return allows_reuse_; }
  [[nodiscard]] std::size_t max_blocks() const noexcept { return max_blocks_; }

  [[nodiscard]] Mobility mobility(BlockId block) const override;
  [[nodiscard]] std::size_t alignment(BlockId block) const override;
  void for_each_cached(const std::function<void(const Placement&)>& visit) const override;

 private:
  template <std::optional<Placement> (Policy::*Ask)(const Request&)>
  [[nodiscard]] Block* admit(Policy& policy, Request& request) {
    if (records_->spare() == 0 && !add_record()) return nullptr;
    // The record stays spare until nothing more can fail.
    Block& block = records_->next();
    request.block = block.id;
    const std::optional<Placement> placement = (policy.*Ask)(request);
    if (!placement) return nullptr;
    void* const address = addressable_ ? address_of(*placement) : open_or_release(*placement);
    records_->skip();
    block.address = address;
    // Field by field, as the policy wrote them: a wider load would have to wait for its stores.
    block.placement.size = placement->size;
    block.placement.offset = placement->offset;
    block.placement.segment = placement->segment;
    block.placement.cookie = placement->cookie;
    block.set_alignment(request.alignment);
    index_.insert(block);
    return &block;
  }

  [[nodiscard]] void* address_of(const Placement& placement) const noexcept {
    const Location location = segments_.locate(placement);
    return static_cast<std::byte*>(location.segment) + location.offset;
  }

  /// Releases the block that was kept before.
  void keep_as_last_freed(Block* block) {
    if (block != nullptr) {
      block->kind = Block::Kind::cached;
      block->alignment_log2 = alignment_log2_;
    }
    if (last_freed_ == block) return;
    if (Block* const before = std::exchange(last_freed_, block)) release(*before);
  }

  [[nodiscard]] Block* readmit(Request request, Block& block,
                               std::optional<Placement> (Policy::*ask)(const Request&));
  [[nodiscard]] bool add_record();
  [[nodiscard]] void* open_or_release(const Placement& placement);

  BlockCache cache_;
  BlockIndex index_;
  std::size_t alignment_;
  std::uint8_t alignment_log2_;
  bool addressable_;
  bool keeps_last_freed_ = false;
  /// Where blocks are objects, the latest large one is cached too, until any other is placed. In training
  /// traces a third of large requests are for its size.
  Block* last_freed_ = nullptr;
  std::unique_ptr<Policy> policy_;
  std::shared_ptr<Slab<Block>> records_;  ///< Shared with HandleReferences, which may outlive the allocator.
  SegmentTable& segments_;

  std::size_t max_blocks_ = unlimited;
  bool allows_reuse_ = true;
};

}  // namespace berth::detail
