#pragma once

#include <functional>
#include <optional>
#include <span>

#include "core/internal/alarm.hpp"
#include "core/src/threads/thread_heaps.hpp"

namespace berth::detail {

/// Gives the free pages between blocks back to the system: at a trim, in a forked child, and once they have
/// been idle for a time. It does nothing unless the segments are pageable. The caller owns the lock.
class FreePages {
 public:
  FreePages(AllocatorLock& lock, const Device& device, SegmentTable& segments, const BlockTable& blocks,
            ThreadHeaps& heaps) noexcept
      : lock_(lock),
        device_(device),
        segments_(segments),
        granules_(segments.pageable()),
        blocks_(blocks),
        heaps_(heaps) {}

  /// Sets what tells of the moves that have begun, whose destinations have no block yet.
  void set_moves(std::function<std::span<const Move>()> moves) noexcept { moves_ = std::move(moves); }

  /// Keeps as many as bring the memory in use up to `keep_bytes`.
  void trim(std::size_t keep_bytes) noexcept;
  /// Or the child would keep a copy of each page that its parent uses again.
  void after_fork_in_child() noexcept;

  /// From here on, a page goes back when it has been free for one or two of these periods. Only the first
  /// call counts. The lock is not held. Throws `std::bad_alloc`.
  void return_when_idle(PageableMemory::Duration period);
  /// The chore.
  void set_alarm() noexcept;
  /// The lock is not held, and no other call is running.
  void stop() noexcept;

 private:
  /// Runs `work(taken)` as slow work, with those of the taken places that are `wanted`.
  template <class Predicate, class Work>
  bool with_taken_places(Predicate wanted, Work work) noexcept;
  void discard_all(std::size_t keep_bytes, bool closes) noexcept;
  void set_alarm(PageableMemory::Duration delay) noexcept;
  void on_alarm() noexcept;
  [[nodiscard]] bool is_kept(const Pages& run) const noexcept {
    const SegmentOwner* const owner = segments_.owner_of(run.segment);
    return owner != nullptr && owner->keeps_pages;
  }
  /// Patterns would be lost, and taken for a write after a free.
  [[nodiscard]] bool is_on() const noexcept {
    return granules_.memory() != nullptr && blocks_.guard_bytes() == 0 && device_.is_usable();
  }

  AllocatorLock& lock_;
  const Device& device_;
  SegmentTable& segments_;
  PageableSegments& granules_;
  const BlockTable& blocks_;
  ThreadHeaps& heaps_;
  std::function<std::span<const Move>()> moves_;
  PageableMemory::Duration period_{};
  std::unique_ptr<Alarm> alarm_;
};

}  // namespace berth::detail
