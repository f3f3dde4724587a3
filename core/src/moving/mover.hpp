#pragma once

#include <functional>
#include <span>

#include "core/src/moving/claim.hpp"
#include "core/src/streams/stream_order.hpp"
#include "core/src/watching/watchers.hpp"

namespace berth::detail {

/// The one way in which a block's bytes change place, for a move, a spill and a return from a tier: `claim`,
/// `copy`, and then a commit. A claim that ends with no commit leaves its block as it was.
///
/// The caller has the `turn` and owns the lock.
class Mover {
 public:
  enum class Way : std::uint8_t {
    within,  ///< From the block's place into free space.
    out,     ///< From its place to a tier.
    ahead,   ///< The same, but the block stays, so no place becomes free.
    in,      ///< From a tier to the place that it has just been given.
  };

  Mover(AllocatorLock& lock, Device& device, BlockTable& blocks, Pools& pools, StreamOrder& order,
        Watchers& watchers) noexcept
      : lock_(lock), device_(device), blocks_(blocks), pools_(pools), order_(order), watchers_(watchers) {}

  /// One thread at a time moves blocks. The turn is taken before the lock, never under it.
  [[nodiscard]] FairLock& turn() noexcept { return turn_; }

  /// Does `work` with neither the turn nor the lock. No claim may be open.
  void stand_aside(const std::function<void()>& work) {
    const Unlocked unlocked(lock_);
    turn_.unlock();
    const AtExit queue_again([this] { turn_.lock(); });
    work();
  }
  /// Does so if any wait for the turn, and returns whether there were any.
  bool let_others_go() {
    if (!turn_.is_wanted()) return false;
    stand_aside([] {});
    return true;
  }

  /// Throws if `stream` cannot take copies just now.
  void require_open(const KnownStream& stream) { order_.require_open(stream); }
  Claim claim(Block& block) noexcept { return {lock_, block}; }
  /// Orders `stream` after all who have used the memory, runs `enqueue` unlocked, and orders the places that
  /// become free after it. If that throws, so does this. A block that was coming `in` then has no place
  /// again.
  template <class Enqueue>
  void copy(Way way, std::span<const Claim> claims, const KnownStream& stream, const Enqueue& enqueue) {
    // By reference, so that this cannot fail for want of heap.
    copy_with(way, claims, stream, std::cref(enqueue));
  }

  /// `address` is from `BlockTable::open`. The policy hears of a whole batch afterwards.
  void commit_move(const Claim& claim, const Placement& to, void* address,
                   const KnownStream& stream) noexcept;
  void commit_spill(const Claim& claim, const KnownStream& stream);
  void commit_return(const Claim& claim, const KnownStream& stream) noexcept;

 private:
  void copy_with(Way way, std::span<const Claim> claims, const KnownStream& stream,
                 const std::function<void()>& enqueue);
  void wait_for_users(std::span<const Claim> claims, const KnownStream& stream);
  void note_arrival(Block& block, const KnownStream& stream);
  void undo_return(Block& block);

  AllocatorLock& lock_;
  Device& device_;
  BlockTable& blocks_;
  Pools& pools_;
  StreamOrder& order_;
  Watchers& watchers_;
  FairLock turn_;
};

}  // namespace berth::detail
