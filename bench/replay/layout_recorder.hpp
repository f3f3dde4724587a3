#pragma once

#include "bench/replay/replay.hpp"

namespace berth::bench {

struct LaidOutRun {
  ReplayResult result;
  Layout layout;
};

/// Replays up to the first failure, and notes where everything was. The addresses are made up, in the same
/// way on every backend.
[[nodiscard]] LaidOutRun lay_out(const Trace& trace, const Setup& setup, bool raw,
                                 const ProgressCallback& progress = {});

}  // namespace berth::bench
