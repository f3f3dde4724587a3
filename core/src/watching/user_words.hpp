#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <vector>

#include "core/src/blocks/block.hpp"

namespace berth::detail {

/// The word that the user keeps with each block, by the block's id. They are apart from the blocks, so that
/// an allocator whose user keeps none has no bytes for them. The caller holds the lock.
class UserWords {
 public:
  [[nodiscard]] bool is_in_use() const noexcept { return !pages_.empty(); }

  [[nodiscard]] std::uintptr_t of(const Block& block) const noexcept {
    const Page* const page = page_of(block);
    return page != nullptr ? (*page)[block.id % page_size] : 0;
  }
  void clear(const Block& block) noexcept {
    if (Page* const page = page_of(block)) (*page)[block.id % page_size] = 0;
  }
  /// Throws `std::bad_alloc`.
  void set(const Block& block, std::uintptr_t word) {
    const std::size_t number = block.id / page_size;
    if (page_of(block) == nullptr) {
      auto page = std::make_unique<Page>();
      pages_.resize(std::max(pages_.size(), number + 1));
      pages_[number] = std::move(page);
    }
    (*pages_[number])[block.id % page_size] = word;
  }

 private:
  static constexpr std::size_t page_size = 256;
  using Page = std::array<std::uintptr_t, page_size>;

  [[nodiscard]] Page* page_of(const Block& block) const noexcept {
    return block.id / page_size < pages_.size() ? pages_[block.id / page_size].get() : nullptr;
  }

  std::vector<std::unique_ptr<Page>> pages_;
};

}  // namespace berth::detail
