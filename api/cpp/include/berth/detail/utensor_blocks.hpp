#pragma once

#include <berth/micro.hpp>

// NOLINTBEGIN(modernize-*): it is C++11, for firmware.
namespace berth {

/// Which of uTensor's two allocators an adapter stands for.
enum class UTensorRole : uint8_t {
  data,      ///< Bound blocks move, and their Handles follow.
  metadata,  ///< Nothing moves, since uTensor keeps plain pointers into these blocks, and Handles inside
             ///< them.
};

namespace detail {

/// The firmware arena as the memory of `UTensorBlocks`. A *slot* is the pointer inside one of uTensor's
/// Handles.
class UTensorArena {
 public:
  explicit UTensorArena(micro::Allocator& arena) : arena_(arena) {}

  void* allocate(size_t bytes) { return arena_.allocate(bytes); }
  bool deallocate(void* block) { return arena_.deallocate(block) == micro::Status::ok; }
  bool owns(const void* block) const { return arena_.find(block) != nullptr; }
  bool bind(void*& slot) { return arena_.track(slot) == micro::Status::ok; }
  bool unbind(void*& slot) { return arena_.untrack(slot) == micro::Status::ok; }
  /// Null unless a block starts there, and is bound to a slot.
  void** slot_of(const void* block) const {
    const MicroRecord* const record = arena_.find(block);
    return record != nullptr && record->is_tracked != 0 ? static_cast<void**>(record->owner) : nullptr;
  }
  void pin(void* block) { arena_.pin(block); }
  void unpin(void* block) { arena_.unpin(block); }
  size_t available() const { return arena_.available(); }
  void rebalance() { arena_.rebalance(); }
  /// Then the block that is held still stands in no one's way, and the arena need only hold the live peak.
  void prepare_to_hold_next_block() { rebalance(); }

 private:
  micro::Allocator& arena_;
};

/// uTensor's rules for an allocator, over either kind of memory. Members return false for a misuse.
///
/// Its convolutions bind one scratch block, allocate a second, and then use the first by its old address. So
/// the newest block is held still for the next request, unless a free comes first.
template <class Memory>
class UTensorBlocks {
 public:
  template <class Source>
  UTensorBlocks(Source& source, UTensorRole role) : memory_(source), moves_(role == UTensorRole::data) {}

  void* allocate(size_t bytes) {
    void* const held = memory_.slot_of(newest_) != nullptr ? newest_ : nullptr;
    if (held != nullptr) memory_.pin(held);
    if (moves_ && last_freed_ != nullptr) memory_.prepare_to_hold_next_block();
    void* const block = memory_.allocate(bytes);
    if (held != nullptr) memory_.unpin(held);
    newest_ = moves_ ? block : nullptr;
    last_freed_ = nullptr;
    return block;
  }

  bool deallocate(void* block) {
    // `Tensor::free` frees its block twice in a row. A rebalance may have brought another there since.
    if (block == nullptr || (block == last_freed_ && !memory_.owns(block))) return true;
    void** const slot = memory_.slot_of(block);
    if (slot != nullptr && !(*slot == block && unbind(*slot))) return false;
    if (!memory_.deallocate(block)) return false;
    if (slot != nullptr) *slot = nullptr;
    newest_ = nullptr;
    last_freed_ = block;
    return true;
  }

  /// The slot holds the block already.
  bool bind(void*& slot) {
    if (slot == nullptr) return true;
    if (!memory_.bind(slot)) return false;
    if (!moves_) memory_.pin(slot);
    return true;
  }
  bool unbind(void*& slot) {
    if (!is_bound(slot, slot)) return false;
    if (!moves_) memory_.unpin(slot);
    return memory_.unbind(slot);
  }
  bool is_bound(const void* block, void* const& slot) const { return memory_.slot_of(block) == &slot; }

  size_t available() const { return memory_.available(); }
  void rebalance() {
    memory_.rebalance();
    newest_ = nullptr;
  }

 private:
  Memory memory_;
  void* newest_ = nullptr;
  void* last_freed_ = nullptr;
  bool moves_;
};

}  // namespace detail
}  // namespace berth
// NOLINTEND(modernize-*)
