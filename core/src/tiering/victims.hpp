#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include "core/src/blocks/pools.hpp"
#include "core/src/moving/mover.hpp"
#include "core/src/tiering/tracked_blocks.hpp"

// Which of the main policy's blocks to spill. Looking at all of them is O(n log n). The caller owns the lock.

namespace berth::detail {

struct Victim {
  Block* block;
  std::uint64_t generation;  ///< The block may have another Handle by the time that its turn comes.
  std::uint64_t time_to_next_use;
  Placement placement;
};

/// Spill them in this order, until `bytes` have gone.
struct SpillPlan {
  std::vector<Victim> victims;
  std::size_t bytes = 0;
};

[[nodiscard]] SpillPlan plan_spilling(const BlockTable& blocks, const Pools& pools, TrackedBlocks& tracked,
                                      std::size_t bytes, Mover& mover);
enum class Search : std::uint8_t {
  quick,  ///< It takes the coldest. Among many blocks it takes them from a sample, even if that cannot help.
  all,    ///< It looks at every block, and takes those that are in the way.
};
/// It has no victims if spilling cannot help.
[[nodiscard]] SpillPlan plan_room_for(const SegmentTable& segments, const BlockTable& blocks,
                                      const Pools& pools, TrackedBlocks& tracked, const Request& request,
                                      Search search);

/// A place on mapped pages, and the blocks that must go from it.
struct Clearing {
  Placement place;
  std::vector<Victim> victims;
};

/// The one whose blocks are needed last, or none. With `spares_expected` it has no block that has been
/// prefetched.
[[nodiscard]] std::optional<Clearing> plan_clearing(const SegmentTable& segments, const BlockTable& blocks,
                                                    const Pools& pools, TrackedBlocks& tracked,
                                                    const Request& request, bool spares_expected);

}  // namespace berth::detail
