#pragma once

#include <cstddef>
#include <cstdint>

#include <berth/error.hpp>
#include <berth/placement.hpp>

BERTH_BEGIN_API
namespace berth {

struct BlockEvent {
  BlockId block = 0;  ///< Names the block while it lives, wherever it moves.
  void* address = nullptr;
  std::size_t bytes = 0;           ///< As requested.
  void* old_address = nullptr;     ///< For a move.
  Stream stream{};                 ///< Of an allocation or a move.
  std::size_t live_bytes = 0;      ///< The allocator's, with this event counted.
  std::size_t reserved_bytes = 0;  ///< The same.
  std::uint64_t sequence = 0;      ///< Rises in the order in which things happened.
  std::uintptr_t user_word = 0;    ///< See `AllocatorInterface::user_word`.
};

/// Hears what an allocator does. Override the members of interest, and pass it to `add_observer`.
///
/// They run unlocked, on the thread that made the call and before that returns, so they must be thread-safe.
/// They may call the allocator, but are not told what those calls allocate or free. What they throw goes to
/// the error handler.
///
/// A block's allocation is told before anyone has it, and its free before anyone else can. A move is told
/// afterwards, so another thread's events may overtake it: `sequence` has the true order. Resizing with no
/// copy is told as a free and an allocation. A spill or a sleep is a move to a null address, and the return a
/// move from one.
class Observer {
 public:
  virtual ~Observer() = default;

  virtual void on_allocate(const BlockEvent& /*event*/) {}
  virtual void on_free(const BlockEvent& /*event*/) {}
  virtual void on_move(const BlockEvent& /*event*/) {}
  /// A request has failed, be it in `allocate` or in `try_allocate`.
  virtual void on_out_of_memory(const OutOfMemory& /*failure*/) {}
};

}  // namespace berth
BERTH_END_API
