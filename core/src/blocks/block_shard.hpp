#pragma once

#include <vector>

#include "core/src/blocks/block_index.hpp"
#include "core/src/blocks/block_lists.hpp"

namespace berth::detail {

/// Some of the `BlockTable`'s records, with an index of their own. The main shard serves all pools, and each
/// `ThreadHeap` has another. A record stays in its shard for good, so two threads never share a cache line.
class BlockShard {
 public:
  [[nodiscard, gnu::always_inline]] Block* find(const void* address) const noexcept {
    return index_.find(address);
  }
  [[nodiscard]] BlockIndex& index() noexcept { return index_; }
  /// The first record of each.
  [[nodiscard]] const std::vector<BlockId>& chunks() const noexcept { return chunks_; }

  /// The block that `enter` must get next, or null.
  [[nodiscard]] Block* next_spare() const noexcept { return spares_.top(); }
  [[gnu::always_inline]] void enter(Block& block, const Placement& placement, void* address) noexcept {
    assert(&block == next_spare() && find(address) == nullptr);
    spares_.pop().take();
    block.set_address(address);
    block.placement = placement;
    index_.insert(block);
  }
  [[gnu::always_inline]] void drop(Block& block) noexcept {
    index_.erase(block);
    block.drop();
    spares_.push(block);
  }
  [[gnu::always_inline]] void drop(BlockIndex::Entry entry) noexcept {
    BlockIndex::erase(entry);
    entry.block->drop();
    spares_.push(*entry.block);
  }

 private:
  friend class BlockTable;

  BlockStack spares_;
  std::size_t records_ = 0;
  std::vector<BlockId> chunks_;
  alignas(64) BlockIndex index_;  ///< Other threads read it.
};

}  // namespace berth::detail
