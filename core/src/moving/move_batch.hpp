#pragma once

#include <cstddef>
#include <vector>

#include "core/src/engine/store.hpp"
#include "core/src/moving/copier.hpp"

namespace berth::detail {

/// Carries out one large move, or a run of small ones: claim under the lock, copy unlocked, commit.
/// A pin on any of its blocks waits for the whole batch, so a batch of several is kept short.
class MoveBatch {
 public:
  enum class Claim {
    claimed,
    pinned,    ///< A pin came first.
    obsolete,  ///< The block is gone, or its destination is taken.
  };

  explicit MoveBatch(Store& store);

  [[nodiscard]] bool is_empty() const noexcept { return blocks_.empty(); }
  [[nodiscard]] bool has_room_for(const Move& move) const noexcept;

  /// The bound block that `move` is about, or null if the plan is out of date.
  [[nodiscard]] Block* subject(const Move& move) const noexcept;
  /// Gets all that the move needs. If it throws, the whole batch is cancelled.
  [[nodiscard]] Claim claim(Block& block, const Move& move);
  /// Copies and commits. If it throws, every block is intact, or else the device is marked as lost.
  void run(Lock& lock, const KnownStream& stream);

 private:
  struct Claimed {
    Block* block;
    void* address;  ///< At the destination.
  };

  [[nodiscard]] bool reserve_destination(Block& block, const Move& move);
  void check_after_copying(std::size_t copied, const KnownStream& stream) const noexcept;
  void wait_for_users(const KnownStream& stream);
  void commit(const Claimed& claimed, const Placement& to, const KnownStream& stream) noexcept;
  /// Ends the batch, and undoes all but its first `copied` moves.
  void finish(std::size_t copied);

  Store& store_;
  Copier copier_;
  std::size_t byte_limit_;
  std::size_t bytes_ = 0;
  std::vector<Claimed> blocks_;
  std::vector<Move> moves_;
  std::vector<Transfer> transfers_;
};

}  // namespace berth::detail
