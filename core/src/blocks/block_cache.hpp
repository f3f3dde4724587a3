#pragma once

#include <algorithm>
#include <bit>
#include <cstddef>
#include <vector>

#include "core/src/blocks/block_lists.hpp"

namespace berth::detail {

/// Small freed blocks, by rounded size. They keep their place and their entry in the index, so freeing and
/// reusing one costs no call of the policy.
///
/// A cached block splits the free space around it, so the cache is small, and it is flushed before the
/// allocator places a large block, grows, moves anything or fails.
class BlockCache {
 public:
  static constexpr std::size_t largest_size = 32_KiB;

  /// Until this is called the cache takes nothing.
  void configure(std::size_t up_to, std::size_t alignment, std::size_t capacity) {
    shift_ = static_cast<unsigned>(std::countr_zero(alignment));
    byte_limit_ = std::min(most_bytes, capacity / capacity_share);
    up_to_ = align_down(std::min({up_to, largest_size, byte_limit_}), alignment);
    block_charge_ = byte_limit_ / most_blocks;
    large_from_ = capacity / large_share;
    tight_from_ = capacity / 3;
    lists_.resize(up_to_ >> shift_);
  }

  [[nodiscard]] bool is_empty() const noexcept { return weight_ == 0; }
  [[nodiscard]] bool is_full() const noexcept { return weight_ >= byte_limit_; }
  /// Whether requests of `bytes` are cached; never those of 0.
  [[nodiscard]] bool covers(std::size_t bytes) const noexcept { return bytes - 1 < up_to_; }
  [[nodiscard]] bool has_room_for(const Block& block) const noexcept {
    return covers(block.size) && !is_full();
  }

  /// Whether a request is so large, and memory so tight, that it should see the holes merged.
  [[nodiscard]] bool obstructs(std::size_t bytes, std::size_t live_bytes) const noexcept {
    return bytes >= large_from_ && live_bytes + bytes >= tight_from_;
  }

  [[nodiscard, gnu::always_inline]] Block* take(std::size_t bytes) noexcept {
    Block* const block = take_to_hand_out(bytes);
    if (block != nullptr) block->take();
    return block;
  }
  /// The same, but the block is still `cached`.
  [[nodiscard, gnu::always_inline]] Block* take_to_hand_out(std::size_t bytes) noexcept {
    BlockStack& list = list_for(bytes);
    return list.is_empty() ? nullptr : &pop(list);
  }

  [[gnu::always_inline]] void put(Block& block) noexcept {
    block.set_alignment_log2(shift_);
    put_plain(block);
  }
  [[gnu::always_inline]] void put_plain(Block& block) noexcept {
    BlockStack& list = list_for(block.size);
    weight_ += weight(block);
    block.cache();
    list.push(block);
  }

  /// Empties the cache. If `sink` throws, the blocks that it has not seen are still cached.
  template <class Sink>
  void drain(Sink sink) {
    for (auto list = lists_.begin(); !is_empty(); ++list) {
      while (!list->is_empty()) sink(pop(*list));
    }
  }

  /// Takes a few blocks out of a full cache, from each size in turn, so that sizes which never come again
  /// leave.
  template <class Sink>
  void evict(Sink sink) {
    for (std::size_t left = blocks_evicted; left != 0 && !is_empty();) {
      if (!lists_[hand_].is_empty()) {
        --left;
        sink(pop(lists_[hand_]));
      }
      hand_ = hand_ + 1 != lists_.size() ? hand_ + 1 : 0;
    }
  }

  template <class Visitor>
  void for_each(Visitor visit) const {
    for (const BlockStack& list : lists_) list.for_each(visit);
  }

 private:
  static constexpr std::size_t most_bytes = 8_MiB;
  static constexpr std::size_t capacity_share = 64;
  static constexpr std::size_t large_share = 256;
  static constexpr std::size_t most_blocks = 2048;
  static constexpr std::size_t blocks_evicted = 16;

  [[nodiscard]] std::size_t weight(const Block& block) const noexcept {
    return block.placement.size + block_charge_;
  }
  [[nodiscard]] BlockStack& list_for(std::size_t bytes) noexcept { return lists_[(bytes - 1) >> shift_]; }

  Block& pop(BlockStack& list) noexcept {
    Block& block = list.pop();
    weight_ -= weight(block);
    return block;
  }

  std::size_t up_to_ = 0;
  std::size_t large_from_ = unlimited;
  std::size_t tight_from_ = unlimited;
  unsigned shift_ = 0;
  std::size_t weight_ = 0;
  std::size_t byte_limit_ = 0;
  /// Charged for each block, so that one limit bounds their number too, and with it the time of a flush.
  std::size_t block_charge_ = 0;
  std::vector<BlockStack> lists_;
  std::size_t hand_ = 0;
};

}  // namespace berth::detail
