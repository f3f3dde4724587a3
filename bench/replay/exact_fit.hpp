#pragma once

#include "bench/replay/fit.hpp"

namespace berth::bench {

/// `least_capacity` for the firmware arena, to the byte: one byte less fails, and every larger capacity
/// passes.
[[nodiscard]] std::optional<std::size_t> exact_least_capacity(const Trace& trace, const Setup& setup,
                                                              const FitOptions& options);

}  // namespace berth::bench
