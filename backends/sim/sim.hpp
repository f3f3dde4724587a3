#pragma once

#include <berth/registry.hpp>

namespace berth::detail {

/// `sim`: addresses with no bytes behind them, so that a trace of any size replays anywhere. Copies and
/// fills do nothing, and touching an address faults.
[[nodiscard]] BackendInfo sim_backend();

}  // namespace berth::detail
