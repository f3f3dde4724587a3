#pragma once

#include <cstddef>
#include <vector>

#include "core/src/blocks/pool.hpp"
#include "core/src/threads/thread_heap.hpp"

namespace berth::detail {

/// The places that the main policy has leased to threads' heaps. The caller owns the lock.
class LeaseTable {
 public:
  LeaseTable(SegmentTable& segments, const BlockTable& blocks, Pool& main) noexcept
      : segments_(segments), blocks_(blocks), main_(main) {}

  /// Gives a heap a lease for a block of `bytes`, or at least empties its cache. There is no lease if that
  /// would take more than growing, or if the heaps hold far more than they have ever used. It may do slow
  /// work.
  void make_room(ThreadHeap& heap, std::size_t bytes);
  /// Ends the leases that hold no live block, and returns whether there were any.
  bool end_idle();
  /// For when all heaps have handed over.
  void forget_all() noexcept;

  /// Null if there is none. A thread may call it from inside its pass.
  [[nodiscard]] ThreadHeap* heap_at(const void* address) const noexcept;

 private:
  struct Lease {
    const std::byte* address;
    Placement placement;
    ThreadHeap* heap;
  };
  enum class Source : std::uint8_t { free_space, new_memory };

  [[nodiscard]] bool is_affordable(std::size_t size, std::size_t request, Source source) const noexcept;
  [[nodiscard]] bool try_add(ThreadHeap& heap, std::size_t bytes, Source source);
  [[nodiscard]] std::vector<Lease>::const_iterator first_after(const void* address) const noexcept;

  SegmentTable& segments_;
  const BlockTable& blocks_;
  Pool& main_;
  std::vector<Lease> leases_;  ///< By address.
};

}  // namespace berth::detail
