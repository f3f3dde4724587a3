#pragma once

#include <cstddef>
#include <memory>
#include <utility>

#include <berth/policy.hpp>

#include "core/src/blocks/block_cache.hpp"
#include "core/src/blocks/block_table.hpp"
#include "core/src/blocks/named_pool.hpp"

namespace berth::detail {

/// One policy with its cache. It turns the policy's placements into blocks, and back, and knows nothing of
/// streams or Handles. The blocks that it returns are `taken`. The caller owns the lock.
class Pool final : public BlockView {
 public:
  Pool(SegmentTable& segments, BlockTable& blocks, PoolId id, NamedPool& named) noexcept
      : segments_(segments),
        blocks_(blocks),
        alignment_(blocks.default_alignment()),
        id_(id),
        named_(named) {}
  Pool(const Pool&) = delete;
  Pool& operator=(const Pool&) = delete;
  ~Pool() = default;

  void start(std::unique_ptr<Policy> policy);
  /// Destroys the policy. Blocks that are left can only be dropped.
  void stop() noexcept { policy_.reset(); }
  [[nodiscard]] PoolId id() const noexcept { return id_; }
  [[nodiscard]] NamedPool& named() const noexcept { return named_; }
  [[nodiscard]] bool has_policy() const noexcept { return policy_ != nullptr; }
  [[nodiscard]] Policy& policy() const noexcept { return *policy_; }
  [[nodiscard]] const PolicyTraits& traits() const noexcept { return traits_; }

  /// A block with the default alignment, from the cache or from the segments that the policy holds.
  [[nodiscard, gnu::always_inline]] Block* take(std::size_t bytes, StreamId stream) {
    if (Block* const block = take_freed(bytes)) return block;
    if (cache_.obstructs(bytes, blocks_.ledger().live_bytes) && !cache_.covers(bytes)) flush_cache();
    return place({align_up(bytes, alignment_), alignment_, stream});
  }
  /// The same, with no call of the policy.
  [[nodiscard, gnu::always_inline]] Block* take_freed(std::size_t bytes) noexcept {
    if (cache_.covers(bytes)) return cache_.take(bytes);
    if (last_freed_ == nullptr || last_freed_->size != bytes) return nullptr;
    last_freed_->take();
    return std::exchange(last_freed_, nullptr);
  }
  [[nodiscard]] BlockCache& cache() noexcept { return cache_; }

  /// These return null if the policy has no place. They place a new block, or one that is `returning` from a
  /// tier.
  [[nodiscard, gnu::always_inline]] Block* place(const Request& request, Block* returning = nullptr) {
    if (last_freed_ != nullptr) [[unlikely]] {
      keep_as_last_freed(nullptr);
    }
    return returning != nullptr ? readmit(request, *returning, &Policy::place)
                                : admit<&Policy::place>(request);
  }
  [[nodiscard]] Block* grow(const Request& request, Block* returning = nullptr) {
    const SegmentTable::OnBehalfOf owner(segments_, named_.as_owner(), request.size);
    return returning != nullptr ? readmit(request, *returning, &Policy::grow) : admit<&Policy::grow>(request);
  }
  /// At this very place, under a `PagedPlacer`.
  [[nodiscard]] Block* place_at(const Request& request, SegmentId segment, std::size_t offset,
                                Block* returning = nullptr);
  /// Makes a block of the place that `ask(request)` gets from the policy.
  template <class Asking>
  [[nodiscard, gnu::always_inline]] Block* admit(Request request, Asking ask) {
    // The block stays spare until nothing more can fail.
    BlockTable& blocks = blocks_;  // So that it is not loaded again after the call.
    Block* const block = blocks.next_spare();
    if (block == nullptr) return nullptr;
    request.block = block->id;
    const std::optional<Placement> placement = ask(request);
    if (!placement) return nullptr;
    void* const address = open(*placement);
    if (address == nullptr) return nullptr;
    blocks.main().enter(*block, *placement, address);
    last_placed_ = block;
    block->set_pool(id_);
    block->set_alignment(request.alignment);
    return block;
  }

  /// Takes back a block that nothing uses any more. It is gone even if the policy throws.
  [[gnu::always_inline]] void give_back(Block& block) {
    if (block.shard() != main_shard) [[unlikely]] {
      return release_foreign(block);
    }
    if (cache_.has_room_for(block)) return cache_.put(block);
    if (cache_.covers(block.size)) return release_and_evict(block);
    keeps_ == Keeps::nothing ? release(block) : keep_or_release(block);
  }
  /// As `give_back`, past the cache.
  [[gnu::always_inline]] void release(Block& block) {
    assert(block.pool() == id_ && block.is_placed());
    blocks_.drop(block);
    policy_->release(block.placement);
  }

  // For the shortest paths: `take` and `give_back` on the main pool, where the cache has been tried. The
  // caller names the tables, which spares loading them.

  /// It also returns null wherever `take` would do more than ask the policy.
  [[nodiscard, gnu::always_inline]] Block* take_plain(std::size_t bytes, BlockTable& blocks,
                                                      SegmentTable& segments) {
    Block* const block = blocks.main().next_spare();
    if (block == nullptr || bytes - 1 >= largest_plain_) [[unlikely]] {
      return nullptr;
    }
    if (cache_.obstructs(bytes, blocks.ledger().live_bytes) && !cache_.is_empty()) [[unlikely]] {
      return nullptr;
    }
    const std::optional<Placement> placement =
        policy_->place({align_up(bytes, alignment_), alignment_, 0, block->id});
    if (!placement) [[unlikely]] {
      return nullptr;
    }
    void* address = segments.address_of(*placement);
    if (!segments.pageable().is_ready(*placement)) [[unlikely]] {
      if (address = open_or_release(*placement); address == nullptr) return nullptr;
    }
    blocks.main().enter(*block, *placement, address);
    block->set_pool_and_alignment(main_pool, alignment_log2_);
    return block;
  }
  [[gnu::always_inline]] void give_back_plain(BlockIndex::Entry entry, BlockTable& blocks,
                                              SegmentTable& segments) {
    Block& block = *entry.block;
    if (cache_.covers(block.size) || largest_plain_ == 0) [[unlikely]] {
      return give_back_slowly(block);
    }
    blocks.main().drop(entry);
    const Placement placement = block.placement;
    if (segments.pageable().has_periods()) segments.pageable().note_vacated(placement);
    policy_->release(placement);
  }

  /// Takes a claimed block's place back. The block has none even if the policy throws.
  void displace(Block& block);
  /// Returns whether there was anything to flush.
  bool flush_cache();

  [[nodiscard]] Mobility mobility(BlockId block) const override;
  [[nodiscard]] std::size_t alignment(BlockId block) const override;
  void for_each_cached(const std::function<void(const Placement&)>& visit) const override;

 private:
  /// Which large block stays cached after its free, until any other is placed.
  enum class Keeps : std::uint8_t {
    nothing,
    /// One that comes and goes with nothing between, as a workspace does. The policy would choose its place
    /// again, so this costs no memory.
    last_placed,
    /// Where blocks are objects. In training traces a third of large requests are for its size.
    last_freed
  };
  using Ask = std::optional<Placement> (Policy::*)(const Request&);

  template <Ask Member>
  [[nodiscard, gnu::always_inline]] Block* admit(const Request& request) {
    return admit(request, [this](const Request& numbered) { return ((*policy_).*Member)(numbered); });
  }
  [[nodiscard]] Block* readmit(Request request, Block& block, Ask member);
  [[nodiscard]] Block* settle(Block& block, const std::optional<Placement>& placement);

  [[nodiscard, gnu::always_inline]] void* open(const Placement& placement) {
    if (segments_.is_open(placement)) [[likely]] {
      return segments_.address_of(placement);
    }
    return open_or_release(placement);
  }
  [[nodiscard]] void* open_or_release(const Placement& placement);

  /// In the cache it would be slow to find.
  void release_foreign(Block& block);
  void give_back_slowly(Block& block);
  void keep_or_release(Block& block);
  /// Releases the block that was kept before.
  void keep_as_last_freed(Block* block);
  /// For a block that finds the cache full.
  void release_and_evict(Block& block);

  BlockCache cache_;
  SegmentTable& segments_;
  BlockTable& blocks_;
  std::unique_ptr<Policy> policy_;
  Block* last_freed_ = nullptr;
  const Block* last_placed_ = nullptr;  ///< Null once another large one has been freed.
  std::size_t alignment_;
  std::size_t largest_plain_ = 0;  ///< 0 where blocks are objects.
  unsigned alignment_log2_ = static_cast<unsigned>(std::countr_zero(alignment_));
  PoolId id_;
  Keeps keeps_ = Keeps::nothing;
  PolicyTraits traits_;
  NamedPool& named_;
};

}  // namespace berth::detail
