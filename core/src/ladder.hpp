#pragma once

#include <memory>

#include "core/src/rebalancer.hpp"
#include "core/src/store.hpp"

namespace berth::detail {

/// All that is tried before a request fails, cheapest first, and each rung only as far as it is needed.
/// The caller holds the lock, which the last two rungs drop.
class Ladder {
 public:
  /// `rebalancer` is null if the policy moves nothing.
  Ladder(Store& store, Rebalancer* rebalancer) noexcept : store_(store), rebalancer_(rebalancer) {}

  /// Returns null if nothing helped.
  [[nodiscard]] Block* climb(Lock& lock, Pressure pressure, const Request& request,
                             const KnownStream& stream);

  /// Returns the callback that was set, for the caller to destroy once it has unlocked.
  [[nodiscard]] std::shared_ptr<PressureCallback> exchange_callback(
      std::shared_ptr<PressureCallback> callback) noexcept {
    return std::exchange(callback_, std::move(callback));
  }

 private:
  [[nodiscard]] Block* without_moving(const Request& request, const KnownStream& stream);
  [[nodiscard]] Block* by_moving(Lock& lock, const Request& request, const KnownStream& stream);
  [[nodiscard]] bool release_idle_segments(const Request& request) const;
  [[nodiscard]] bool ask_for_relief(Lock& lock, const Pressure& pressure);
  [[nodiscard]] bool is_hopeless(const Request& request) const noexcept {
    return request.size > store_.available();
  }

  Store& store_;
  Rebalancer* rebalancer_;
  std::shared_ptr<PressureCallback> callback_;
};

}  // namespace berth::detail
