#pragma once

#include <memory>

#include "core/src/moving/brief_holds.hpp"
#include "core/src/moving/rebalancer.hpp"
#include "core/src/tiering/spiller.hpp"

namespace berth::detail {

/// All that is tried before a request fails, cheapest first, and each step only as far as it is needed.
///
/// `try_each_step` has the steps in their order, and is where a new one goes. If none works, `ask_for_relief`
/// calls the pressure callback, and all begins again. docs/library.md lists them for users. The caller owns
/// the lock, which moving and the callback drop.
class OomRecovery {
 public:
  OomRecovery(AllocatorLock& lock, Device& device, SegmentTable& segments, const BlockTable& blocks,
              Pool& pool, StreamOrder& order, StreamPools& stream_pools, Reclaimer& reclaimer,
              Recorder& recorder, FairLock& turn, BriefHolds& brief_holds) noexcept
      : lock_(lock),
        device_(device),
        segments_(segments),
        blocks_(blocks),
        pool_(pool),
        order_(order),
        stream_pools_(stream_pools),
        reclaimer_(reclaimer),
        recorder_(recorder),
        turn_(turn),
        brief_holds_(brief_holds) {}

  void allow_moving(Rebalancer& rebalancer) noexcept { rebalancer_ = &rebalancer; }
  void allow_spilling(Spiller& spiller) noexcept { spiller_ = &spiller; }

  /// A block of the main pool, or null if nothing helped.
  [[nodiscard]] Block* find_block(Pressure pressure, const Request& request, const KnownStream& stream);
  /// The same for a runtime's stream, whose pool borrows from the main one by `find_block`, once its own
  /// policy can do no more.
  [[nodiscard]] Block* find_block_for_runtime(const Pressure& pressure, const Request& request,
                                              const KnownStream& stream);
  /// For a block that is to come back from a tier. The caller has the `Mover`'s turn, and asks for relief.
  [[nodiscard]] bool place_again(Block& block, const KnownStream& stream);
  /// Returns whether to try again.
  [[nodiscard]] bool ask_for_relief(const Pressure& pressure);

  /// A callback may help by unpinning, which shows nowhere, but one that always says yes must not hang us.
  static constexpr int most_calls_that_free_nothing = 64;

  /// Call it unlocked.
  void set_pressure_callback(std::shared_ptr<PressureCallback> callback) noexcept {
    const Lock lock = lock_or_visit(lock_);
    callback_.swap(callback);
  }

 private:
  struct Need {
    Request request;
    KnownStream stream;
    Block* returning = nullptr;  ///< Set if the place is for a spilled block.
  };

  // Each returns the block, or null.
  [[nodiscard]] Block* try_each_step(const Need& need);
  [[nodiscard]] Block* without_moving(const Need& need);
  [[nodiscard]] Block* from_free_space(const Need& need);
  [[nodiscard]] Block* from_new_memory(const Need& need);
  [[nodiscard]] Block* by_moving_in_turn(const Need& need);
  [[nodiscard]] Block* by_moving(const Need& need);
  /// Releases idle memory and calls `grow`, in turns, for as long as that gains anything.
  template <class Grow>
  [[nodiscard]] Block* by_releasing(const Request& request, StreamPool* asking, Grow grow);

  [[nodiscard]] Block* place(const Need& need) { return pool_.place(need.request, need.returning); }
  [[nodiscard]] bool is_hopeless(const Request& request) const noexcept {
    return request.size > blocks_.available();
  }

  AllocatorLock& lock_;
  Device& device_;
  SegmentTable& segments_;
  const BlockTable& blocks_;
  Pool& pool_;
  StreamOrder& order_;
  StreamPools& stream_pools_;
  Reclaimer& reclaimer_;
  Recorder& recorder_;
  FairLock& turn_;
  BriefHolds& brief_holds_;
  Rebalancer* rebalancer_ = nullptr;
  Spiller* spiller_ = nullptr;
  std::shared_ptr<PressureCallback> callback_;
};

}  // namespace berth::detail
