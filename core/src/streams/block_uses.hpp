#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "core/src/blocks/block.hpp"
#include "core/src/segments/device.hpp"
#include "core/src/streams/lanes.hpp"

namespace berth::detail {

/// Keeps, in each block, which streams have used it, and makes other work wait for them.
///
/// A block *arrives* in the order of one stream, by allocation or by a move. Any other stream is ordered
/// after the arrival before its first use. The caller owns the lock, except where it says otherwise.
class BlockUses {
 public:
  BlockUses(AllocatorLock& lock, Device& device, Lanes& lanes) noexcept
      : lock_(lock), device_(device), lanes_(lanes) {}

  /// Forgets all uses: the block has arrived in the order of `lane`.
  static void arrive(Block& block, Lane lane, std::uint64_t users = 0) noexcept {
    if (!block.has_streams()) return;
    block.streams().users.store(users, std::memory_order_relaxed);
    block.streams().fenced.reset();
    block.origin.store(lane, std::memory_order_relaxed);
  }
  /// For a new block whose address no one has had yet.
  static void forget_users(const Block& block) noexcept {
    if (block.has_streams()) block.streams().users.store(0, std::memory_order_relaxed);
  }
  /// The same for a new raw block, which `stream` is using.
  static void arrive_raw(Block& block, Lane lane) noexcept { arrive(block, lane, Lanes::bit(lane)); }
  static void arrive_raw(Block& block, const KnownStream& stream);
  /// The two halves of that. Only the first can fail.
  [[nodiscard]] static std::unique_ptr<FencedUses> prepare_arrival(const KnownStream& stream);
  static void arrive_raw(Block& block, const KnownStream& stream,
                         std::unique_ptr<FencedUses> prepared) noexcept;
  static void add_raw_use(Block& block, const KnownStream& stream);
  /// The same for a stream of `owner`, which is another device's backend and outlasts the block.
  static void add_far_use(Block& block, Backend& owner, Stream stream);
  /// Marks the end of the raw uses, as the block is freed or bound. If it throws, they are still open.
  void end_raw_uses(Block& block);
  /// The same, but with no fence to be had it waits on the host. A guest may call it for a block that it
  /// frees.
  void end_raw_uses_or_wait(Block& block);

  /// Notes a pin if no fence is needed for it. Takes no lock; the caller has the block pinned.
  [[nodiscard]] static bool try_add_pin(Block& block, const KnownStream& stream) noexcept;
  /// Returns what `end_pin` must be given later, if anything.
  [[nodiscard]] FencedUse* add_pin(Block& block, const KnownStream& stream);
  void end_pin(FencedUse& use);
  /// For work that has been enqueued already.
  void add_finished_use(Block& block, const KnownStream& stream);

  /// Whether the host has seen the block arrive. These two take no lock; the caller has it pinned.
  [[nodiscard]] static bool is_settled(const Block& block) noexcept;
  static void mark_settled(Block& block) noexcept;
  /// Null if there is nothing to wait for.
  [[nodiscard]] std::shared_ptr<Fence> arrival(const Block& block);

  /// The lanes whose work may touch the block.
  [[nodiscard]] static std::uint64_t lanes_of(const Block& block) noexcept {
    if (!block.has_streams()) return Lanes::bit(default_lane);
    const std::uint64_t lanes = block.streams().users.load(std::memory_order_relaxed) & Lanes::all;
    // Any use comes after the arrival, so the origin matters only if there was none.
    const bool is_unused = lanes == 0 && (block.fenced() == nullptr || block.fenced()->uses.empty());
    return is_unused ? Lanes::bit(block.origin.load(std::memory_order_relaxed)) : lanes;
  }
  /// Makes `waiter` wait for the work so far on `lanes`.
  void wait_for_lanes(const KnownStream& waiter, std::uint64_t lanes);
  /// Makes `waiter` wait for the block's uses on unattached streams.
  void wait_for_fenced_uses(const KnownStream& waiter, const Block& block);
  void wait_for_all_uses(const KnownStream& waiter, const Block& block);
  /// A stream that has used the block and is sure to exist still, or else the default one.
  [[nodiscard]] KnownStream lasting_user(const Block& block) const noexcept;
  /// Waits on the host for every use. It needs no heap, so it is the way out when there is none.
  void wait_on_host(const Block& block);
  /// Fences all uses of these blocks so far, once for each stream. No guest may end their raw uses meanwhile.
  [[nodiscard]] std::vector<std::shared_ptr<Fence>> fences_after(std::span<Block* const> blocks);
  /// Whether every use that has a fence has finished.
  [[nodiscard]] bool fences_are_reached(const Block& block);
  /// Gives a freed block's use on `lane` a fence, so that `fences_are_reached` covers it.
  void fence_lane(Block& block, Lane lane, const std::shared_ptr<Fence>& fence);
  /// Gives each of a freed block's uses a fence.
  void fence_all_uses(Block& block);

  /// Drops the uses on a stream that the host has waited for, and that may now be destroyed.
  static void forget(Block& block, const KnownStream& stream) noexcept;

  [[nodiscard]] std::shared_ptr<Fence> fence_on(Stream stream);
  void hold_back(Stream waiter, Fence& fence);

 private:
  [[nodiscard]] static FencedUse* find_use(const Block& block, StreamId stream) noexcept;
  static FencedUse& use_for(Block& block, const KnownStream& stream);
  [[nodiscard]] bool is_reached(const FencedUse& use);
  [[nodiscard]] std::shared_ptr<Fence> fence_on(const FencedUse& use);

  AllocatorLock& lock_;
  Device& device_;
  Lanes& lanes_;
};

}  // namespace berth::detail
