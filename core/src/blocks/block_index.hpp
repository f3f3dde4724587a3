#pragma once

#include <boost/intrusive/slist.hpp>

#include <bit>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "core/src/blocks/block.hpp"

namespace berth::detail {

/// Finds a block by the pointer that users hold: a sparse chained hash.
///
/// The buckets are bare intrusive lists, not `boost::intrusive::unordered_set`, whose insert searches for a
/// duplicate that a block's address can never have.
class BlockIndex {
 public:
  BlockIndex() { rehash(16); }

  /// Makes sure that `count` blocks fit. Throws `std::bad_alloc`.
  void reserve(std::size_t count) {
    if (count * buckets_per_block > buckets_.size()) rehash(count * buckets_per_block);
  }

  [[nodiscard]] Block* find(const void* address) const noexcept {
    for (Block& block : bucket(address)) {
      if (block.address == address) [[likely]] {
        return &block;
      }
    }
    return nullptr;
  }

  void insert(Block& block) noexcept { bucket(block.address).push_front(block); }

  [[gnu::always_inline]] void erase(Block& block) noexcept {
    Bucket& chain = bucket(block.address);
    chain.erase_after(chain.previous(Bucket::s_iterator_to(block)));
  }

 private:
  /// A collision costs a mispredicted branch, which is as much as the rest of a cached free.
  static constexpr std::size_t buckets_per_block = 8;

  using Bucket =
      boost::intrusive::slist<Block, boost::intrusive::member_hook<Block, BlockHook, &Block::index_hook>,
                              boost::intrusive::linear<true>, boost::intrusive::constant_time_size<false>>;

  [[nodiscard]] Bucket& bucket(const void* address) const noexcept {
    constexpr std::uint64_t golden_ratio = 0x9e37'79b9'7f4a'7c15;
    return buckets_[(reinterpret_cast<std::uintptr_t>(address) * golden_ratio) >> shift_];
  }

  void rehash(std::size_t least_buckets) {
    std::vector<Bucket> old(std::bit_ceil(least_buckets));
    old.swap(buckets_);
    shift_ = 64 - static_cast<unsigned>(std::countr_zero(buckets_.size()));
    for (Bucket& chain : old) {
      chain.clear_and_dispose([this](Block* block) { insert(*block); });
    }
  }

  mutable std::vector<Bucket> buckets_;
  unsigned shift_ = 0;
};

}  // namespace berth::detail
