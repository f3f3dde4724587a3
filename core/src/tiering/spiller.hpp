#pragma once

#include <cstddef>
#include <memory>
#include <optional>

#include <berth/registry.hpp>

#include "core/src/moving/mover.hpp"
#include "core/src/tiering/victims.hpp"

namespace berth::detail {

/// Takes blocks to the tiers, one at a time. If it throws, the block is where it was. The caller has the
/// `Mover`'s turn and owns the lock.
class Spiller {
 public:
  Spiller(const Tiers& tiers, Device& device, const SegmentTable& segments, BlockTable& blocks,
          const Pools& pools, TrackedBlocks& tracked, Mover& mover) noexcept
      : tiers_(tiers),
        device_(device),
        segments_(segments),
        blocks_(blocks),
        pools_(pools),
        tracked_(tracked),
        mover_(mover) {}

  /// Whether others who wait for the turn may have it between two blocks. They may take the room that is
  /// made, so a request that needs few blocks spilled would starve if it shared.
  enum class Turn : std::uint8_t { kept, shared_if_long, shared };

  /// Returns whether any block has gone. Gather the free space first.
  [[nodiscard]] bool make_room(const Request& request, const KnownStream& stream, Search search, Turn turn);
  /// While blocks are spilled, moves are worth no more than this, which is less than has been spilled.
  [[nodiscard]] std::size_t bytes_worth_moving() const noexcept;
  void note_moved(std::size_t bytes) noexcept { credit_for_moves_ -= std::min(credit_for_moves_, bytes); }
  /// Returns the bytes that have gone. Throws `OutOfMemory` if the tiers are why those are too few.
  [[nodiscard]] std::size_t spill_coldest(std::size_t bytes, const KnownStream& stream);
  /// Spills the blocks from a place on mapped pages, and returns it; see `plan_clearing`. It drops the lock,
  /// so another block may have the place by then.
  [[nodiscard]] std::optional<Placement> clear_a_place(const Request& request, const KnownStream& stream,
                                                       bool spares_expected);
  /// Gives a block a copy in a tier, and leaves it where it is. No other stream waits for that.
  void write_ahead(Block& block, const KnownStream& stream);
  [[nodiscard]] bool stores_at_once() const noexcept { return tiers_.front()->stores_at_once(); }
  /// Why the latest search for room could not spill a block.
  [[nodiscard]] const std::optional<OutOfMemory>& refusal() const noexcept { return refusal_; }

 private:
  [[nodiscard]] std::size_t carry_out(const SpillPlan& plan, const KnownStream& stream, Turn turn);
  /// Returns false if no tier takes the block.
  [[nodiscard]] bool copy_out(const Claim& claim, const KnownStream& stream,
                              Mover::Way way = Mover::Way::out);

  const Tiers& tiers_;
  Device& device_;
  const SegmentTable& segments_;
  BlockTable& blocks_;
  const Pools& pools_;
  TrackedBlocks& tracked_;
  Mover& mover_;
  std::optional<OutOfMemory> refusal_;
  std::size_t credit_for_moves_ = 0;
};

}  // namespace berth::detail
