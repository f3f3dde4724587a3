#pragma once

#include <cstddef>
#include <string>
#include <vector>

#include <berth/placement.hpp>
#include <berth/stats.hpp>

namespace berth {

struct BlockSnapshot {
  void* address = nullptr;
  std::size_t offset = 0;
  std::size_t size = 0;         ///< As requested.
  std::size_t placed_size = 0;  ///< With rounding.
  std::size_t alignment = 0;
  bool bound = false;
  std::size_t pins = 0;
};

struct SegmentSnapshot {
  SegmentId id = 0;
  void* base = nullptr;
  std::size_t size = 0;
  bool scratch = false;               ///< The core's own, for slides on backends that cannot overlap a copy.
  std::vector<BlockSnapshot> blocks;  ///< The live ones, by offset.
};

/// An allocator's whole layout at one instant. A block that is being moved shows at its old place.
struct Snapshot {
  std::string backend;  ///< The backend's kind.
  std::string policy;   ///< The policy's spec.
  std::size_t capacity = unlimited;
  Stats stats;
  std::vector<SegmentSnapshot> segments;  ///< By id.
};

}  // namespace berth
