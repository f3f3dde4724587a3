#pragma once

#include <memory>

#include "core/internal/slab.hpp"
#include "core/src/blocks/block_index.hpp"
#include "core/src/blocks/ledger.hpp"
#include "core/src/segments/segment_table.hpp"
#include "core/src/support/error_reporter.hpp"

namespace berth::detail {

/// The blocks of all of an allocator's pools: by id, by address, and in sum. The caller owns the lock, but a
/// guest may `find` a block and `count_out` one that it frees.
class BlockTable {
 public:
  BlockTable(SegmentTable& segments, ErrorReporter& reporter)
      : alignment_(segments.alignment()), segments_(segments), reporter_(reporter) {}

  /// Makes this many blocks up front, and refuses more.
  void set_max_blocks(std::size_t count);
  [[nodiscard]] std::size_t max_blocks() const noexcept { return max_blocks_; }
  /// The room that each block needs after its last byte.
  void set_guard_bytes(std::size_t bytes) noexcept { guard_bytes_ = bytes; }
  [[nodiscard]] std::size_t guard_bytes() const noexcept { return guard_bytes_; }
  [[nodiscard]] std::size_t default_alignment() const noexcept { return alignment_; }

  /// The block at `address`, live or not, or null.
  [[nodiscard]] Block* find(const void* address) const noexcept { return index_.find(address); }
  /// These throw the misuse if there is no such block at `pointer`.
  [[nodiscard]] Block& live_block(const void* pointer) const;
  [[nodiscard]] Block& raw_block(const void* pointer) const;
  /// Says why `pointer` is not the start of a raw block. O(blocks).
  [[noreturn]] void throw_bad_pointer(const void* pointer) const;
  [[nodiscard]] Block* by_id(BlockId block) const noexcept { return slab_->find(block); }
  /// Visits spare blocks too. It needs no lock.
  template <class Visitor>
  void for_each(Visitor visit) const {
    slab_->for_each(visit);
  }
  [[nodiscard]] std::size_t count_spares() const noexcept { return spares_.size(); }
  /// A `HandleReference` shares this, since it may outlive the allocator.
  [[nodiscard]] const std::shared_ptr<Slab<Block>>& slab() const noexcept { return slab_; }

  /// The block that `enter` must get next, or null if there may be no more. Throws `std::bad_alloc`.
  [[nodiscard, gnu::always_inline]] Block* next_spare() {
    return !spares_.empty() || add_spare() ? &spares_.front() : nullptr;
  }
  [[gnu::always_inline]] void enter(Block& block, const Placement& placement, void* address) noexcept {
    assert(&block == &spares_.front() && find(address) == nullptr);
    spares_.pop_front();
    block.take();
    block.address = address;
    // Field by field, as the policy wrote them: a wider load would have to wait for its stores.
    block.placement.size = placement.size;
    block.placement.offset = placement.offset;
    block.placement.segment = placement.segment;
    block.placement.cookie = placement.cookie;
    index_.insert(block);
  }
  /// Gives a claimed block another place, or none.
  void relocate(Block& block, const Placement& placement, void* address) noexcept;
  /// The same for a block that is out of the ledger just now.
  void set_place(Block& block, const Placement& placement, void* address) noexcept;
  /// Forgets a block without telling its policy.
  [[gnu::always_inline]] void drop(Block& block) noexcept {
    index_.erase(block);
    block.drop();
    spares_.push_front(block);
    if (block.is_placed()) segments_.close(block.placement, block.address);
  }

  /// Makes a taken block live.
  [[gnu::always_inline]] void count_in(Block& block, std::size_t bytes) noexcept {
    block.hand_out(bytes);
    ledger_.add(block);
  }
  /// Gives a raw block to a Handle.
  [[gnu::always_inline]] void bind(Block& block, Engine& engine, bool is_supervised) noexcept {
    const std::uint64_t number = bindings() + 1;
    bindings_.store(number, std::memory_order_relaxed);
    block.bind(engine, number, is_supervised);
  }
  /// How many there have been. It needs no lock.
  [[nodiscard]] std::uint64_t bindings() const noexcept { return bindings_.load(std::memory_order_relaxed); }
  /// Begins the free of a live block.
  void count_out(Block& block) noexcept {
    block.free();
    ledger_.remove(block);
  }
  [[nodiscard]] Ledger& ledger() noexcept { return ledger_; }
  [[nodiscard]] const Ledger& ledger() const noexcept { return ledger_; }

  /// The most that live blocks can take in all, or `unlimited`.
  [[nodiscard]] std::size_t limit() const noexcept;
  [[nodiscard]] std::size_t available() const noexcept;
  /// What a block of `bytes` asks of the policy. A capacity that is no multiple of the alignment can be had
  /// whole.
  [[nodiscard]] std::size_t rounded(std::size_t bytes) const noexcept;

 private:
  [[nodiscard]] bool add_spare();

  Ledger ledger_;
  std::atomic<std::uint64_t> bindings_{0};
  BlockStack spares_;
  BlockIndex index_;
  std::size_t alignment_;
  std::shared_ptr<Slab<Block>> slab_ = std::make_shared<Slab<Block>>();
  SegmentTable& segments_;
  ErrorReporter& reporter_;
  std::size_t max_blocks_ = unlimited;
  std::size_t guard_bytes_ = 0;
};

}  // namespace berth::detail
