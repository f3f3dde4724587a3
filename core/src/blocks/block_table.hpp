#pragma once

#include <memory>

#include "core/internal/slab.hpp"
#include "core/src/blocks/block_shard.hpp"
#include "core/src/blocks/ledger.hpp"
#include "core/src/segments/segment_table.hpp"
#include "core/src/support/error_reporter.hpp"

namespace berth::detail {

/// The blocks of all of an allocator's pools: by id, by address, and in sum. The caller owns the lock, but a
/// guest may `find` a block and `count_out` one that it frees.
class BlockTable {  // NOLINT(clang-analyzer-optin.performance.Padding): the members are in order of use.
 public:
  BlockTable(SegmentTable& segments, ErrorReporter& reporter)
      : alignment_(segments.alignment()),
        slab_(std::make_shared<BlockSlab>(segments.traits().asynchronous)),
        segments_(segments),
        reporter_(reporter) {}

  /// Makes this many blocks up front, and refuses more.
  void set_max_blocks(std::size_t count);
  [[nodiscard]] std::size_t max_blocks() const noexcept { return max_blocks_; }
  /// The room that each block needs after its last byte.
  void set_guard_bytes(std::size_t bytes) noexcept { guard_bytes_ = bytes; }
  [[nodiscard]] std::size_t guard_bytes() const noexcept { return guard_bytes_; }
  [[nodiscard]] std::size_t default_alignment() const noexcept { return alignment_; }

  /// The block at `address`, live or not, or null.
  [[nodiscard]] Block* find(const void* address) const noexcept {
    Block* const block = main_.find(address);
    return block != nullptr || others_.empty() ? block : find_in_others(address);
  }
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
  /// The records that are neither spare nor out of reach. O(spares).
  [[nodiscard]] std::size_t count_records_in_use() const noexcept;
  /// A `HandleReference` shares this, since it may outlive the allocator.
  [[nodiscard]] const std::shared_ptr<BlockSlab>& slab() const noexcept { return slab_; }

  /// The block that the main shard must enter next, or null if there may be no more. Throws `std::bad_alloc`.
  [[nodiscard, gnu::always_inline]] Block* next_spare() {
    return main_.next_spare() != nullptr || add_spares(main_shard) ? main_.next_spare() : nullptr;
  }
  [[nodiscard]] BlockShard& main() noexcept { return main_; }
  /// Gives a shard some more records, unless there may be no more. Throws `std::bad_alloc`.
  bool add_spares(ShardId id);
  /// It must outlast the blocks. Throws `std::bad_alloc`.
  [[nodiscard]] ShardId add_shard(BlockShard& shard) {
    others_.push_back(&shard);
    return static_cast<ShardId>(others_.size());
  }
  /// Gives a claimed block another place, or none.
  void relocate(Block& block, const Placement& placement, void* address) noexcept;
  /// The same for a block that is out of the ledger just now.
  void set_place(Block& block, const Placement& placement, void* address) noexcept;
  /// Forgets a block without telling its policy.
  [[gnu::always_inline]] void drop(Block& block) noexcept {
    shard(block.shard()).drop(block);
    if (block.is_placed()) segments_.close(block.placement, block.address);
  }

  /// Makes a taken block live.
  [[gnu::always_inline]] void count_in(Block& block, std::size_t bytes, bool is_plain = false) noexcept {
    ledger_.add(block, bytes);
    block.hand_out(bytes, is_plain);
  }
  /// Gives a raw block to a Handle.
  [[gnu::always_inline]] void bind(Block& block, AllocatorInterface& engine, bool is_supervised) noexcept {
    const std::uint64_t number = bindings() + 1;
    bindings_.store(number, std::memory_order_relaxed);
    block.bind(engine, number, is_supervised);
  }
  /// How many there have been. It needs no lock.
  [[nodiscard]] std::uint64_t bindings() const noexcept { return bindings_.load(std::memory_order_relaxed); }
  /// For a `ThreadHeap`, which has numbered some up to this.
  void note_bindings(std::uint64_t last) noexcept {
    bindings_.store(std::max(bindings(), last), std::memory_order_relaxed);
  }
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
  [[nodiscard]] BlockShard& shard(ShardId id) noexcept {
    if (id == main_shard) [[likely]] {
      return main_;
    }
    return *others_[id - 1U];
  }
  [[nodiscard]] Block* find_in_others(const void* address) const noexcept;

  Ledger ledger_;
  std::atomic<std::uint64_t> bindings_{0};
  BlockShard main_;
  std::size_t alignment_;
  std::shared_ptr<BlockSlab> slab_;
  SegmentTable& segments_;
  ErrorReporter& reporter_;
  std::vector<BlockShard*> others_;
  std::size_t max_blocks_ = unlimited;
  std::size_t guard_bytes_ = 0;
};

}  // namespace berth::detail
