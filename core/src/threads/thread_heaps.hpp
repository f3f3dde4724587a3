#pragma once

#include <array>
#include <atomic>
#include <memory>
#include <vector>

#include "core/src/threads/crowding.hpp"
#include "core/src/threads/lease_table.hpp"

namespace berth::detail {

/// Lets busy threads allocate and free side by side, each in a `ThreadHeap`. The allocator is then *divided*.
///
/// Whoever takes the lock has the heaps recalled and settled, and so sees exact figures and every block. What
/// needs all the free space, or changes a block's place, first makes the allocator whole with `reunite`.
class ThreadHeaps {
 public:
  ThreadHeaps(AllocatorLock& lock, const Device& device, SegmentTable& segments, BlockTable& blocks,
              Pool& main, ErrorReporter& reporter) noexcept;

  /// Until this is called, which needs a `Lessor`, the allocator is never divided. `holders` is the count of
  /// `BoundBlocks`, and no block moves but in `turn`. The peak of live bytes may be missed by `peak_slack`.
  void allow(AllocatorInterface& engine, std::size_t& holders, FairLock& turn,
             std::size_t peak_slack) noexcept;
  /// No heap works with no lock after the next recall, so that the last holder can be told. It needs no lock.
  void stop() noexcept { is_stopped_.store(true, std::memory_order_relaxed); }

  // Call these unlocked.

  [[nodiscard]] bool is_divided() const noexcept { return is_divided_.load(std::memory_order_acquire); }
  /// This thread's heap with its pass entered, or null.
  [[nodiscard, gnu::always_inline]] ThreadHeap* try_enter() const noexcept {
    ThreadHeap* heap =
        (*directory_.load(std::memory_order_acquire))[first_slot()].load(std::memory_order_acquire);
    if (heap == nullptr) [[unlikely]] {
      return nullptr;
    }
    if (heap->pass().thread() != this_thread_key()) [[unlikely]] {
      heap = own_slot().load(std::memory_order_acquire);
      if (heap == nullptr || heap->pass().thread() != this_thread_key()) return nullptr;
    }
    return heap->pass().try_enter() ? heap : nullptr;
  }
  enum class Use : std::uint8_t { raw, handle };
  /// A live block for a simple request, or null if the main pool must serve it.
  [[nodiscard]] Block* allocate(std::size_t bytes, Use use);
  /// Returns the block's size, or 0 if it has to be freed under the lock.
  [[nodiscard]] std::size_t try_free(void* pointer) noexcept;
  /// The same for a block whose Handle and pins are all gone.
  [[nodiscard]] bool try_free(Block& block) noexcept;

  // The caller owns the lock for the rest.

  /// For the lock, which the caller need only hold.
  void recall() noexcept;
  /// Those that a recall has found. It may drop the lock, and return as a guest.
  void report_double_frees() noexcept;
  /// For a thread that may never allocate. It needs a heap too, to free with no lock.
  void enrol() noexcept;
  /// The caller has had to wait for the lock.
  void note_wait() noexcept;
  /// Does so at once, if it can, and only `reunite` ends that.
  void divide_for_test() noexcept;
  /// Returns whether it was divided.
  bool reunite() noexcept;
  /// Returns whether the main policy has got any room back.
  bool end_idle_leases() { return is_divided() && leases_.end_idle(); }
  /// Takes back a freed block if it is on a lease, and returns whether it is.
  [[nodiscard]] bool try_give_back(Block& block) noexcept;
  [[nodiscard]] bool is_on_lease(const Block& block) const noexcept {
    return block.is_on_lease() && members_[block.shard() - 1U].is_open;
  }
  template <class Visitor>
  void for_each_cached(Visitor visit) const {
    for (const Member& member : members_) member.heap->cache().for_each(visit);
  }

 private:
  struct Member {
    std::unique_ptr<ThreadHeap> heap;
    bool is_open = false;     ///< It may have leases.
    bool is_at_work = false;  ///< Its pass has been renewed since the last recall.
    bool is_recent = false;   ///< It has a share of the credit.
    std::size_t credit = 0;   ///< For when it starts work.
    std::uint64_t calls = 0;  ///< Since `Crowding` last looked.
  };
  /// An open hash table by thread, which is never over half full.
  using Directory = std::array<std::atomic<ThreadHeap*>, UINT8_MAX + 1>;
  static_assert(2 * most_shards <= UINT8_MAX + 1);

  [[nodiscard]] static std::uint8_t first_slot() noexcept {
    return static_cast<std::uint8_t>(this_thread_key() * 0x9e37'79b9'7f4a'7c15 >> 56U);
  }
  /// This thread's, or the empty one that it would get. With no lock, another thread may fill that one.
  [[nodiscard, gnu::always_inline]] std::atomic<ThreadHeap*>& own_slot() const noexcept {
    Directory& directory = *directory_.load(std::memory_order_acquire);
    for (std::uint8_t slot = first_slot();; ++slot) {
      ThreadHeap* const heap = directory[slot].load(std::memory_order_acquire);
      if (heap == nullptr || heap->pass().thread() == this_thread_key()) return directory[slot];
    }
  }
  /// Calls `work(heap)` for this thread's heap, and returns its result. That is inside the pass if that may
  /// be renewed, or else under the lock with `credit`. If neither can be, the result is null, 0 or false.
  template <class Work>
  [[nodiscard]] auto in_own_heap(std::size_t credit, Work work) noexcept;
  template <class Work>
  [[nodiscard]] auto at_rest(ThreadHeap& heap, std::size_t credit, Work work) noexcept;
  [[nodiscard]] bool try_start_work(ThreadHeap& heap) noexcept;
  void share_credit() noexcept;

  void divide() noexcept;
  [[nodiscard]] ThreadHeap* open_own_heap();
  /// Makes sure of a spare record, unless the heaps have too many. Throws `std::bad_alloc`.
  [[nodiscard]] bool try_restock(ThreadHeap& heap);
  [[nodiscard]] bool has_crowding_passed() noexcept;
  /// Frees a live block that is on a lease of `home`, unless that must be left to the lock.
  [[nodiscard]] bool free_in(ThreadHeap& own, ThreadHeap& home, Block& block) noexcept;
  /// Returns its calls.
  std::uint64_t settle(ThreadHeap& heap) noexcept;
  [[nodiscard]] Member& member_of(const ThreadHeap& heap) noexcept { return members_[heap.id() - 1U]; }

  static constinit Directory no_heaps;

  std::atomic<Directory*> directory_{&no_heaps};
  std::atomic<bool> is_divided_{false};
  std::atomic<bool> is_stopped_{false};
  bool is_forced_ = false;
  AllocatorLock& lock_;
  const Device& device_;
  SegmentTable& segments_;
  BlockTable& blocks_;
  Pool& main_;
  ErrorReporter& reporter_;
  AllocatorInterface* engine_ = nullptr;  ///< Null unless it is allowed to divide.
  std::size_t* holders_ = nullptr;
  FairLock* turn_ = nullptr;
  std::size_t peak_slack_ = 0;
  std::size_t peak_blocks_ = 0;  ///< As seen when a heap ran out of records.
  std::unique_ptr<Directory> own_directory_;
  std::vector<Member> members_;     ///< By shard, from 1.
  Tenant* spare_tenant_ = nullptr;  ///< For a heap that could not be made.
  LeaseTable leases_{segments_, blocks_, main_};
  Crowding crowding_;
  bool is_any_at_work_ = false;
  bool has_found_double_free_ = false;
  /// Where recalls come thick and fast, heaps work under the lock until the ledger has counted this many
  /// calls.
  std::atomic<bool> is_locked_{false};
  std::uint64_t locked_until_ = 0;
  std::uint64_t locked_calls_ = 0;
};

}  // namespace berth::detail
