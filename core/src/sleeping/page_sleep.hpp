#pragma once

#include <functional>

#include "core/src/sleeping/stretch.hpp"
#include "core/src/streams/stream_order.hpp"
#include "core/src/watching/watchers.hpp"

namespace berth::detail {

/// For pools that have pages. Their memory goes from beneath the policy, so each block keeps its place.
class PageSleep final : public WayToSleep {
 public:
  /// Calls `attempt` until it gets its pages, for which about `bytes` are needed. Returns whether it did.
  using FindPages = std::function<bool(std::size_t bytes, const std::function<bool()>& attempt)>;

  PageSleep(FindPages find_pages, AllocatorLock& lock, Device& device, SegmentTable& segments,
            BlockTable& blocks, Pools& pools, StreamOrder& order, Watchers& watchers) noexcept
      : find_pages_(std::move(find_pages)),
        lock_(lock),
        device_(device),
        segments_(segments),
        blocks_(blocks),
        pools_(pools),
        order_(order),
        watchers_(watchers) {}

  std::size_t put_away(ChangingPools pools, std::span<const Claim> claims, const Tiers& tiers) override;
  [[nodiscard]] std::size_t needed_bytes(ChangingPools pools) override;
  [[nodiscard]] bool bring_back(ChangingPools pools, std::size_t needed) override;

  /// For a block that was freed in its sleep.
  void forget(const Block& block) noexcept { stretches_.erase(block.id); }

 private:
  /// Runs `work` with the lock dropped, and waits for the copies that it has enqueued.
  void copy_unlocked(const std::function<void(Backend&)>& work);
  [[nodiscard]] std::vector<Stretch> runs_of(const NamedPool& pool) const;
  void load(ChangingPools pools, std::span<const Claim> claims);
  /// Has the policies give up the pages that hold no block, unless the pool keeps them.
  void drop_idle_pages();

  FindPages find_pages_;
  AllocatorLock& lock_;
  Device& device_;
  SegmentTable& segments_;
  BlockTable& blocks_;
  Pools& pools_;
  StreamOrder& order_;
  Watchers& watchers_;
  Stretches stretches_;  ///< Of the sleeping blocks.
  /// A graph's replay leaves its results where its capture had blocks, which may have been freed since.
  using Gaps = std::map<const NamedPool*, std::vector<Stretch>>;
  Gaps gaps_;
};

}  // namespace berth::detail
