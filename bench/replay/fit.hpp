#pragma once

#include <cstddef>
#include <functional>
#include <optional>

#include "bench/replay/replay.hpp"
#include "bench/trace/trace.hpp"

namespace berth::bench {

struct FitOptions {
  bool raw = false;
  ProgressCallback progress{};
  /// Hears each replay that completes. Only `estimated_least_capacity` calls it from one thread.
  std::function<void(std::size_t capacity, const ReplayResult& result)> on_pass{};
};

/// The least capacity, on a grid of 0.25% of the peak live bytes, from which every larger one completes the
/// trace too. None if no capacity does. Any capacity in `setup` is ignored. It uses every core. For the
/// firmware arena there is no grid.
///
/// For a policy that cannot move blocks, more capacity can fail where less passed. So each step above the
/// answer is tried, until the policy stops using the extra or a whole peak's worth has passed in a row.
[[nodiscard]] std::optional<std::size_t> least_capacity(const Trace& trace, const Setup& setup,
                                                        const FitOptions& options);

/// A capacity that completes the trace. It is within 2% of one that does not, or below the live peak within a
/// quarter. It takes a few replays, and does not ask whether larger ones pass too. `enough` is known to pass.
[[nodiscard]] std::optional<std::size_t> estimated_least_capacity(const Trace& trace, const Setup& setup,
                                                                  std::optional<std::size_t> enough,
                                                                  const FitOptions& options);

/// The most that is live at once, in whole multiples of `alignment`. It is 0 where blocks are resized or
/// sleep.
[[nodiscard]] std::size_t rounded_peak_of(const Trace& trace, std::size_t alignment);

/// Room to spare, in which a run shows what else is in the way.
[[nodiscard]] std::size_t ample_capacity(const Trace& trace, const Setup& setup);

/// If the policy needs a capacity and has none, it gets its least one.
[[nodiscard]] Setup with_needed_capacity(const Trace& trace, const Setup& setup, const FitOptions& options);

}  // namespace berth::bench
