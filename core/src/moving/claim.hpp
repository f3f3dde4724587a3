#pragma once

#include <utility>

#include "core/src/blocks/block.hpp"
#include "core/src/support/allocator_lock.hpp"

namespace berth::detail {

/// The right to change a live block's place or memory, while the lock is dropped. Meanwhile a pin waits, and
/// a free is queued. The holder owns the lock as it makes or ends one.
class [[nodiscard]] Claim {
 public:
  /// Empty if a pin or another claim came first.
  Claim(AllocatorLock& lock, Block& block) noexcept
      : lock_(lock), block_(block.try_claim() ? &block : nullptr) {
    assert(lock.is_owned());
  }
  Claim(Claim&& other) noexcept : lock_(other.lock_), block_(std::exchange(other.block_, nullptr)) {}
  Claim& operator=(Claim&&) = delete;
  ~Claim() {
    if (block_ == nullptr) return;
    assert(lock_.is_owned() && block_->is_placed() != block_->is_spilled());
    block_->end_claim();
    if (!block_->is_live()) lock_.add_chore();
  }

  explicit operator bool() const noexcept { return block_ != nullptr; }
  [[nodiscard]] Block& block() const noexcept { return *block_; }

 private:
  AllocatorLock& lock_;
  Block* block_;
};

}  // namespace berth::detail
