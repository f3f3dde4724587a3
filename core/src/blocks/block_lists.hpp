#pragma once

#include <cassert>
#include <cstddef>
#include <utility>

#include "core/src/blocks/block.hpp"

// Lists of blocks that are not live. A block is in one at most, and they need no heap.

namespace berth::detail {

class BlockStack {
 public:
  [[nodiscard]] bool is_empty() const noexcept { return top_ == nullptr; }
  /// Null if it is empty.
  [[nodiscard]] Block* top() const noexcept { return top_; }
  void push(Block& block) noexcept { block.set_next(std::exchange(top_, &block)); }
  Block& pop() noexcept { return *std::exchange(top_, top_->next()); }

  template <class Visitor>
  void for_each(Visitor visit) const {
    for (const Block* block = top_; block != nullptr; block = block->next()) visit(*block);
  }

 private:
  Block* top_ = nullptr;
};

class BlockQueue {
 public:
  [[nodiscard]] bool is_empty() const noexcept { return size_ == 0; }
  [[nodiscard]] std::size_t size() const noexcept { return size_; }
  void push(Block& block) noexcept {
    size_++ == 0 ? void(first_ = &block) : last_->set_next(&block);
    last_ = &block;
  }
  Block& pop() noexcept {
    assert(!is_empty());
    return --size_ == 0 ? *first_ : *std::exchange(first_, first_->next());
  }

 private:
  Block* first_ = nullptr;
  Block* last_ = nullptr;
  std::size_t size_ = 0;
};

}  // namespace berth::detail
