#pragma once

#include <array>
#include <cstddef>
#include <mutex>
#include <span>

#include "core/internal/spin_lock.hpp"
#include "core/src/blocks/block.hpp"

namespace berth::detail {

/// The blocks of one heap that other threads have freed. It is an array and not a list through the blocks,
/// because in a double free the heap's own thread may be linking the same block just now.
class alignas(128) Inbox {
 public:
  static constexpr std::size_t capacity = 1024;

  /// Returns how many it holds now, or 0 if it is full or another free of the block came first.
  [[nodiscard]] std::size_t try_add(Block& block) noexcept {
    const std::lock_guard guard(lock_);
    if (count_ == capacity || !block.try_send()) return 0;
    trays_[filling_][count_++] = &block;
    return count_;
  }
  /// The result lasts until the next call. One thread at a time calls it.
  [[nodiscard]] std::span<Block* const> take_all() noexcept {
    const std::lock_guard guard(lock_);
    return {trays_[std::exchange(filling_, 1 - filling_)].data(), std::exchange(count_, 0)};
  }

 private:
  SpinLock lock_;
  std::size_t count_ = 0;
  std::size_t filling_ = 0;
  std::array<std::array<Block*, capacity>, 2> trays_{};
};

}  // namespace berth::detail
