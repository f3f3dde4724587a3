#pragma once

#include <memory>

#include "core/src/engine/store.hpp"
#include "core/src/moving/rebalancer.hpp"
#include "core/src/tiering/spiller.hpp"

namespace berth::detail {

/// All that is tried before a request fails, cheapest first, and each rung only as far as it is needed.
/// The caller holds the lock, which the rungs that copy or call back drop.
class Ladder {
 public:
  /// `rebalancer` is null if the policy moves nothing, and `spiller` if it spills nothing.
  Ladder(Store& store, Rebalancer* rebalancer, Spiller* spiller) noexcept
      : store_(store), rebalancer_(rebalancer), spiller_(spiller) {}

  /// Returns null if nothing helped.
  [[nodiscard]] Block* climb(Lock& lock, Pressure pressure, const Request& request,
                             const KnownStream& stream);

  /// The same for a stream's pool, which borrows from the heap once its own policy can do no more.
  [[nodiscard]] Block* climb_in_stream_pool(Lock& lock, const Pressure& pressure, const Request& request,
                                            const KnownStream& stream);

  /// Every rung but the last, for a block that is to come back from a tier. The caller has the turn to
  /// rebalance.
  [[nodiscard]] bool place_again(Lock& lock, Block& block, const KnownStream& stream);
  /// The last rung. Returns whether to try again.
  [[nodiscard]] bool ask_for_relief(Lock& lock, const Pressure& pressure);

  /// A callback may help by unpinning, which shows nowhere, but one that always says yes must not hang us.
  static constexpr int most_calls_that_free_nothing = 64;

  /// Returns the callback that was set, for the caller to destroy once it has unlocked.
  [[nodiscard]] std::shared_ptr<PressureCallback> exchange_callback(
      std::shared_ptr<PressureCallback> callback) noexcept {
    return std::exchange(callback_, std::move(callback));
  }

 private:
  [[nodiscard]] Block* without_moving(const Request& request, const KnownStream& stream,
                                      Block* returning = nullptr);
  [[nodiscard]] Block* in_turn(Lock& lock, const Request& request, const KnownStream& stream,
                               Block* returning = nullptr);
  [[nodiscard]] Block* by_moving(Lock& lock, const Request& request, const KnownStream& stream);
  /// Releases idle memory and calls `grow`, in turns, for as long as that gains anything.
  template <class Grow>
  [[nodiscard]] Block* by_releasing(const Request& request, StreamPools::Pool* asking, Grow grow);
  [[nodiscard]] bool is_hopeless(const Request& request) const noexcept {
    return request.size > store_.available();
  }

  Store& store_;
  Rebalancer* rebalancer_;
  Spiller* spiller_;
  std::shared_ptr<PressureCallback> callback_;
};

}  // namespace berth::detail
