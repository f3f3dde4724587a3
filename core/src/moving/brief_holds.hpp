#pragma once

#include <atomic>
#include <cstdint>

#include "core/src/support/allocator_lock.hpp"

namespace berth::detail {

/// Counts the calls in which the library itself holds a Handle's block still for a moment: to zero it, to
/// copy it, or to pass it through a wrapper. To the user that block is movable, so a request that it
/// obstructs waits for it instead of failing.
class BriefHolds {
 public:
  /// Marks such a call on this thread.
  class Scope {
   public:
    explicit Scope(BriefHolds& holds) noexcept;
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;
    ~Scope();

   private:
    friend class BriefHolds;

    BriefHolds& holds_;
    Scope* outer_;
  };

  /// Takes this thread's scopes out of the count while it is still looking for a block, so that no thread
  /// waits for itself, or for another that is waiting.
  class Pause {
   public:
    explicit Pause(BriefHolds& holds) noexcept;
    Pause(const Pause&) = delete;
    Pause& operator=(const Pause&) = delete;
    ~Pause();

   private:
    BriefHolds& holds_;
    Scope* paused_;
  };

  /// Changes whenever a scope ends or pauses.
  [[nodiscard]] std::uint64_t ended() const noexcept { return ended_.load(); }
  /// Waits, unlocked, until `ended()` differs from `seen`. Returns false if there is nothing to wait for.
  [[nodiscard]] bool wait_for_one(AllocatorLock& lock, std::uint64_t seen) const;
  /// For a forked child, where the other threads do not exist.
  void forget_all() noexcept { open_.store(0); }

 private:
  static Scope*& innermost() noexcept;
  void close() noexcept;

  Atomic<std::int64_t> open_{0};
  Atomic<std::uint64_t> ended_{0};
};

}  // namespace berth::detail
