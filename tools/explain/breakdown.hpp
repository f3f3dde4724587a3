#pragma once

#include <cstddef>
#include <string>
#include <vector>

#include "bench/trace/trace.hpp"

namespace berth::bench {

/// Some of a trace's blocks.
struct BlockGroup {
  std::string name;
  std::size_t blocks = 0;
  std::size_t bytes = 0;
  std::size_t blocks_at_peak = 0;  ///< Awake at the whole trace's peak of live bytes.
  std::size_t bytes_at_peak = 0;
};

/// All the blocks, grouped in five ways. No group is empty.
struct Breakdown {
  std::size_t peak_event = 0;  ///< Counted from 1.
  std::vector<BlockGroup> sizes;
  std::vector<BlockGroup> lifetimes;
  std::vector<BlockGroup> streams;  ///< Those that hold the most at the peak first, as in the next.
  std::vector<BlockGroup> sites;    ///< Empty if the trace has no call sites.
  std::vector<BlockGroup> pools;    ///< Empty if it has no named pool.
};

[[nodiscard]] Breakdown breakdown_of(const Trace& trace);

}  // namespace berth::bench
