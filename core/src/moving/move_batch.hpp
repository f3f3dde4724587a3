#pragma once

#include <cstddef>
#include <vector>

#include "core/src/moving/copier.hpp"
#include "core/src/moving/mover.hpp"

namespace berth::detail {

/// One large move, or a run of small ones, that are claimed, copied and committed together. A pin on any of
/// its blocks waits for the whole batch, so a batch of several is kept short.
class MoveBatch {
 public:
  enum class Outcome : std::uint8_t {
    added,
    pinned,    ///< A pin came first.
    obsolete,  ///< The block is gone, or its destination cannot be had.
  };

  MoveBatch(Device& device, SegmentTable& segments, BlockTable& blocks, Pool& pool, Mover& mover,
            Checker& checker);

  [[nodiscard]] bool has_room_for(const Move& move) const noexcept;
  [[nodiscard]] std::span<const Move> moves() const noexcept { return moves_; }
  /// The bound block that `move` is about, or null if the plan is out of date.
  [[nodiscard]] Block* subject(const Move& move) const noexcept;
  /// Gets all that the move needs. If it throws, the whole batch is cancelled.
  [[nodiscard]] Outcome add(Block& block, const Move& move);
  /// Copies and commits. If it throws, every block is intact, or else the device is marked as lost.
  void run(const KnownStream& stream);

 private:
  /// Ends the batch, and undoes all but its first `copied` moves.
  void finish(std::size_t copied);

  Device& device_;
  SegmentTable& segments_;
  BlockTable& blocks_;
  Pool& pool_;
  Mover& mover_;
  Checker& checker_;
  Copier copier_;
  std::size_t bytes_ = 0;
  // These have an element for each move.
  std::vector<Claim> claims_;
  std::vector<Move> moves_;
  std::vector<Transfer> transfers_;
  std::vector<void*> new_addresses_;
};

}  // namespace berth::detail
