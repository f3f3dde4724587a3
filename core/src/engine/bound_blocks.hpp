#pragma once

#include <cstddef>

#include "core/src/engine/block_supply.hpp"
#include "core/src/engine/wrappers.hpp"

namespace berth::detail {

/// Binds, unbinds and frees the blocks that Handles own, and counts them: the engine lasts while there is
/// one. That count, under the lock, spares each Handle a `shared_ptr`. Each member takes the lock.
class BoundBlocks {
 public:
  BoundBlocks(AllocatorInterface& engine, AllocatorLock& lock, const Device& device, BlockTable& blocks,
              const Pools& pools, const StreamPools& stream_pools, BlockUses& uses, Watchers& watchers,
              Reclaimer& reclaimer, BlockSupply& supply, BriefHolds& brief_holds, ErrorReporter& reporter)
      : engine_(engine),
        lock_(lock),
        blocks_(blocks),
        reclaimer_(reclaimer),
        supply_(supply),
        watchers_(watchers),
        device_(device),
        pools_(pools),
        stream_pools_(stream_pools),
        uses_(uses),
        brief_holds_(brief_holds),
        reporter_(reporter) {}

  /// From here on, the pins of each new binding go through the allocator.
  void supervise_pins() noexcept { are_pins_supervised_ = true; }
  [[nodiscard]] bool are_pins_supervised() const noexcept { return are_pins_supervised_; }
  /// For `ThreadHeaps`, which add theirs.
  [[nodiscard]] std::size_t& holders() noexcept { return holders_; }

  /// Throws `OutOfMemory`.
  [[nodiscard]] Handle make_handle(std::size_t bytes, const AllocateOptions& options);
  void bind(void* pointer, Handle& handle);
  /// For a block that has just been bound through it. Throws `std::bad_alloc`.
  void set_wrapper(Block& block, const Wrappers::Wrapper& wrapper);
  [[nodiscard]] void* unbind(Handle& handle);
  /// The end of a binding, for a caller that owns the lock.
  [[nodiscard]] Handle attach(Block& block) noexcept {
    ++holders_;
    blocks_.bind(block, engine_, are_pins_supervised_);
    return HandleAccess::adopt(&block);
  }

  /// Keeps the engine alive as a bound block does, until `drop_hold`.
  void add_hold() noexcept;
  /// Drops a holder unless it is the last. The caller holds the lock.
  [[nodiscard]] bool try_drop_holder() noexcept {
    if (holders_ == 1) return false;
    --holders_;
    return true;
  }

  // These return whether that was the engine's last holder, and the caller must end it.

  /// For a block whose Handle and pins are all gone.
  [[nodiscard]] bool free(Block& block) noexcept;
  [[nodiscard]] bool drop_hold() noexcept;
  /// The end of either, for a caller that holds the lock.
  [[nodiscard]] bool drop_holder_and_unlock() noexcept {
    // A chore may drop the lock, and another thread could then end the engine under this one.
    if (lock_.has_chores()) lock_.catch_up();
    assert(holders_ != 0);
    const bool is_last = --holders_ == 0;
    lock_.unlock();
    return is_last;
  }

 private:
  [[nodiscard]] bool free_through_wrapper(Block& block) noexcept;
  /// Null if the bound block has none. The caller holds the lock, and the result must end unlocked.
  [[nodiscard]] Wrappers::Wrapper take_wrapper(const Block& block) noexcept {
    return &block.allocator() != &engine_ ? wrappers_.remove_block(block.allocator()) : nullptr;
  }

  std::size_t holders_ = 1;  ///< The bound blocks, the holds, and one for all the `shared_ptr`s.
  bool are_pins_supervised_ = false;
  AllocatorInterface& engine_;
  AllocatorLock& lock_;
  BlockTable& blocks_;
  Reclaimer& reclaimer_;
  BlockSupply& supply_;
  Watchers& watchers_;
  const Device& device_;
  const Pools& pools_;
  const StreamPools& stream_pools_;
  BlockUses& uses_;
  BriefHolds& brief_holds_;
  ErrorReporter& reporter_;
  Wrappers wrappers_;
};

}  // namespace berth::detail
