#pragma once

#include <cstddef>
#include <iosfwd>
#include <string>
#include <vector>

#include <berth/placement.hpp>
#include <berth/stats.hpp>

BERTH_BEGIN_API
namespace berth {

struct BlockSnapshot {
  void* address = nullptr;
  std::size_t offset = 0;
  std::size_t size = 0;         ///< As requested.
  std::size_t placed_size = 0;  ///< With rounding.
  std::size_t alignment = 0;
  bool bound = false;
  std::size_t pins = 0;
  BlockId id = 0;      ///< As an `Observer` knows it.
  std::string pool{};  ///< Empty for the default pool, here and in a segment.
};

/// A segment, or of a paged segment one run of mapped pages.
struct SegmentSnapshot {
  SegmentId id = 0;
  void* base = nullptr;
  std::size_t size = 0;
  bool scratch = false;               ///< The core's own, for slides on backends that cannot overlap a copy.
  std::vector<BlockSnapshot> blocks;  ///< The live ones, by offset.
  std::string pool{};
};

/// One of the places that blocks are spilled to. Its sizes are as stored there, and so after compression.
struct TierSnapshot {
  std::string name;
  std::size_t limit = unlimited;
  std::size_t held_bytes = 0;  ///< With the copies that it keeps of blocks that have come back.
  std::size_t peak_bytes = 0;
};

/// An allocator's whole layout at one instant. A block that is being moved shows at its old place.
struct Snapshot {
  std::string backend;  ///< The backend's kind.
  std::string policy;   ///< The policy's spec.
  std::size_t capacity = unlimited;
  Stats stats;
  std::vector<SegmentSnapshot> segments;  ///< By id, and then by address.
  std::vector<TierSnapshot> tiers{};      ///< In the order in which they are filled.
  std::vector<PoolStats> pools{};         ///< The named ones, oldest first. A sleeping one has no segment.
};

/// For people: the figures, then each segment with its blocks and the holes between them.
[[nodiscard]] std::string to_string(const Snapshot& snapshot);
std::ostream& operator<<(std::ostream& out, const Snapshot& snapshot);
/// For programs: one object, whose keys are the members' names. An address is a string, and a capacity or
/// limit that is `unlimited` is null.
[[nodiscard]] std::string to_json(const Snapshot& snapshot);

}  // namespace berth
BERTH_END_API
