#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "core/src/blocks/block.hpp"

namespace berth::detail {

/// Finds a block by the pointer that users hold: a chained hash.
///
/// A small index is one flat table, which is the quickest to look into. A large one grows by a page of
/// buckets at a time. The hash's top bits then choose the bucket within a page, and the next ones choose the
/// page. Until a page has been split, it stands twice in the list of pages.
class BlockIndex {
 public:
  using Link = std::atomic<Block*>;

  BlockIndex();

  /// Makes room for `count` blocks. Throws `std::bad_alloc`.
  void reserve(std::size_t count);

  [[nodiscard, gnu::always_inline]] Block* find(const void* address) const noexcept {
    return locate(address).block;
  }
  /// A block or null, and what points to it until the index changes.
  struct Entry {
    Block* block;
    Link* link;
  };
  [[nodiscard, gnu::always_inline]] Entry locate(const void* address) const noexcept {
    Link* link = &bucket(address);
    Block* block = link->load(relaxed);
    while (block != nullptr && block->address != address) [[unlikely]] {
        link = &block->next_in_index;
        block = link->load(relaxed);
      }
    return {block, link};
  }
  /// For another thread, beside `insert` and `erase`. It finds only plain blocks, and may miss one.
  [[nodiscard]] Block* find_plain_from_outside(const void* address) const noexcept;

  [[gnu::always_inline]] void insert(Block& block) noexcept {
    Link& first = bucket(block.address);
    block.next_in_index.store(first.load(relaxed), relaxed);
    first.store(&block, relaxed);
  }

  [[gnu::always_inline]] void erase(Block& block) noexcept { erase(locate(block)); }
  [[gnu::always_inline]] static void erase(Entry entry) noexcept {
    entry.link->store(entry.block->next_in_index.load(relaxed), relaxed);
  }

 private:
  static constexpr std::memory_order relaxed = std::memory_order_relaxed;
  static constexpr unsigned bucket_bits = 8;

  using Page = std::array<Link, 1U << bucket_bits>;

  [[nodiscard, gnu::always_inline]] Link& bucket(const void* address) const noexcept {
    constexpr std::uint64_t golden_ratio = 0x9e37'79b9'7f4a'7c15;
    const std::uint64_t hash = reinterpret_cast<std::uintptr_t>(address) * golden_ratio;
    if (flat_ != nullptr) [[likely]] {
      return flat_[hash >> shift_];
    }
    return (*by_hash_[hash >> shift_ & (by_hash_.size() - 1)])[hash >> (64 - bucket_bits)];
  }
  [[nodiscard, gnu::always_inline]] Entry locate(Block& block) const noexcept {
    Link* link = &bucket(block.address);
    while (link->load(relaxed) != &block) [[unlikely]] {
        link = &link->load(relaxed)->next_in_index;
      }
    return {&block, link};
  }
  void double_flat_table();
  void leave_flat_table();
  void split_a_page();
  /// Empties these buckets, and inserts their blocks again.
  void rehash(std::span<Link> buckets) noexcept;
  [[nodiscard]] std::size_t bucket_count() const noexcept {
    return flat_ != nullptr ? std::size_t{1} << (64 - shift_) : pages_.size() << bucket_bits;
  }

  std::unique_ptr<Link[]> flat_;  // NOLINT(modernize-avoid-c-arrays): its size is in `shift_`.
  unsigned shift_ = 60;
  std::vector<Page*> by_hash_;
  std::vector<std::unique_ptr<Page>> pages_;
};

}  // namespace berth::detail
