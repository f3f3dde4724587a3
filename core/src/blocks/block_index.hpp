#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

#include "core/src/blocks/block.hpp"

namespace berth::detail {

/// Finds a block by the pointer that users hold: a chained hash that grows by one page of buckets at a time.
///
/// The hash's top bits choose the bucket within a page, and the next ones choose the page. Until a page has
/// been split, it stands twice in the list of pages.
class BlockIndex {
 public:
  BlockIndex();

  /// Makes room for `count` blocks. Throws `std::bad_alloc`.
  void reserve(std::size_t count);

  [[nodiscard, gnu::always_inline]] Block* find(const void* address) const noexcept {
    Block* block = bucket(address).load(relaxed);
    while (block != nullptr && block->address != address) [[unlikely]] {
        block = block->next_in_index.load(relaxed);
      }
    return block;
  }
  /// For another thread, beside `insert` and `erase`. It finds only raw blocks, and may miss one.
  [[nodiscard]] Block* find_raw_from_outside(const void* address) const noexcept;

  [[gnu::always_inline]] void insert(Block& block) noexcept {
    Link& first = bucket(block.address);
    block.next_in_index.store(first.load(relaxed), relaxed);
    first.store(&block, relaxed);
  }

  [[gnu::always_inline]] void erase(Block& block) noexcept {
    Link* link = &bucket(block.address);
    while (link->load(relaxed) != &block) [[unlikely]] {
        link = &link->load(relaxed)->next_in_index;
      }
    link->store(block.next_in_index.load(relaxed), relaxed);
  }

 private:
  static constexpr std::memory_order relaxed = std::memory_order_relaxed;
  static constexpr unsigned bucket_bits = 8;

  using Link = std::atomic<Block*>;
  using Page = std::array<Link, 1U << bucket_bits>;

  [[nodiscard, gnu::always_inline]] Link& bucket(const void* address) const noexcept {
    constexpr std::uint64_t golden_ratio = 0x9e37'79b9'7f4a'7c15;
    const std::uint64_t hash = reinterpret_cast<std::uintptr_t>(address) * golden_ratio;
    return (*by_hash_[hash >> page_shift_ & page_mask_])[hash >> (64 - bucket_bits)];
  }
  void split_a_page();

  std::vector<Page*> by_hash_;
  std::size_t page_mask_ = 0;
  unsigned page_shift_ = 64 - bucket_bits;
  std::vector<std::unique_ptr<Page>> pages_;
};

}  // namespace berth::detail
