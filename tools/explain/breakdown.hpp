#pragma once

#include <cstddef>
#include <span>
#include <string>
#include <vector>

#include "bench/trace/lifetimes.hpp"

namespace berth::bench {

/// Some of a trace's blocks.
struct BlockGroup {
  std::string name;
  std::size_t blocks = 0;
  std::size_t bytes = 0;
  std::size_t blocks_at_peak = 0;  ///< Awake at the whole trace's peak of live bytes.
  std::size_t bytes_at_peak = 0;
};

/// The moment at which the most bytes are live.
struct Peak {
  [[nodiscard]] static Peak of(const Trace& trace);
  [[nodiscard]] bool has(const Lifetime& block) const {
    return block.is_live_before(event) && !is_asleep[block.pool];
  }

  std::size_t event = 0;        ///< The one after it.
  std::vector<bool> is_asleep;  ///< By pool.
};

/// All the blocks, grouped in six ways. No group is empty.
struct Breakdown {
  Peak peak;
  std::vector<BlockGroup> sizes;
  std::vector<BlockGroup> lifetimes;
  std::vector<BlockGroup> streams;  ///< Those that hold the most at the peak first, as in the next.
  std::vector<BlockGroup> sites;    ///< Empty if the trace has no call sites.
  std::vector<BlockGroup> categories;
  std::vector<BlockGroup> pools;  ///< Empty if it has no named pool.
};

[[nodiscard]] Breakdown breakdown_of(const Trace& trace, std::span<const Lifetime> blocks,
                                     std::span<const Category> categories);

}  // namespace berth::bench
