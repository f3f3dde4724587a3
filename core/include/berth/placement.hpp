#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <vector>

#include <berth/size.hpp>
#include <berth/stream.hpp>

// The plain numbers that the core and a `Policy` exchange.

BERTH_BEGIN_API
namespace berth {

/// Small numbers, fit to index a vector. Each is used again after its segment or block is gone.
using SegmentId = std::uint32_t;
using BlockId = std::uint32_t;

/// One piece of memory from the backend.
struct Segment {
  SegmentId id = 0;
  std::size_t size = 0;
  /// How far offset 0 is from being aligned. It matters only above the alignment that the segment was
  /// acquired with, as for a page-aligned block in a caller's odd region.
  std::size_t skew = 0;

  /// The first offset from `offset` on at which a block has `alignment`.
  [[nodiscard]] constexpr std::size_t aligned(std::size_t offset, std::size_t alignment) const noexcept {
    return align_up(offset + skew, alignment) - skew;
  }
};

/// A block to be placed.
struct Request {
  /// Never 0, and a multiple of the backend's alignment unless it is the whole of an odd capacity.
  std::size_t size = 0;
  std::size_t alignment = 0;  ///< A power of two, no less than the backend's.
  StreamId stream = 0;        ///< A hint only: the core makes any place safe for any stream.
  BlockId block = 0;          ///< Keep it to ask a `BlockView` about the block, or to move it.
};

/// Where a block stands.
struct Placement {
  std::size_t size = 0;  ///< At least the request's.
  std::size_t offset = 0;
  SegmentId segment = 0;
  std::uintptr_t cookie = 0;  ///< The policy's own; it comes back unchanged.

  friend constexpr bool operator==(const Placement&, const Placement&) noexcept = default;
};

/// Whole pages of a segment that `SegmentSource::reserve` gave.
struct Pages {
  SegmentId segment = 0;
  std::size_t offset = 0;
  std::size_t size = 0;  ///< In bytes, as the offset is.
};

struct Move {
  BlockId block = 0;
  Placement from;
  Placement to;  ///< Of the same size. It may overlap `from`, and the sources of earlier moves.
};

/// Moves to make in order. The core drops any that a pin or a free has overtaken.
struct MovePlan {
  std::vector<Move> moves;
  std::vector<BlockId> pinned;  ///< Blocks that would have moved but for a pin.
};

enum class Mobility : std::uint8_t {
  movable,  ///< Bound, with no pin just now.
  pinned,   ///< Held still for now: bound with a pin, or just being freed.
  fixed,    ///< Unbound, or freed while a stream may still use it.
  cached,   ///< Freed, and kept by the core for reuse. None is left when moves are planned.
};

/// What a policy may ask about the blocks that it has placed.
class BlockView {
 public:
  [[nodiscard]] virtual Mobility mobility(BlockId block) const = 0;
  [[nodiscard]] virtual std::size_t alignment(BlockId block) const = 0;
  virtual void for_each_cached(const std::function<void(const Placement&)>& visit) const = 0;

 protected:
  ~BlockView() = default;
};

/// How a policy gets memory. It enforces the capacity and keeps the statistics, and it releases whatever
/// the policy still holds when the allocator ends.
class SegmentSource {
 public:
  /// Returns none if the capacity or the backend refuses. `alignment` 0 means `segment_alignment()`.
  [[nodiscard]] virtual std::optional<Segment> acquire(std::size_t bytes, std::size_t alignment) = 0;
  [[nodiscard]] std::optional<Segment> acquire(std::size_t bytes) { return acquire(bytes, 0); }
  /// Gives back a segment that holds no block. The backend gets it after the policy has returned.
  virtual void release(SegmentId segment) = 0;

  /// The most that the policy may hold in all, or `unlimited`.
  [[nodiscard]] virtual std::size_t capacity() const noexcept = 0;
  /// What it holds now.
  [[nodiscard]] virtual std::size_t reserved_bytes() const noexcept = 0;
  /// The largest `acquire` that is not ruled out by the capacity or by the backend's largest segment.
  [[nodiscard]] virtual std::size_t room() const noexcept = 0;
  /// The backend's alignment. Every offset is a multiple of it.
  [[nodiscard]] virtual std::size_t alignment() const noexcept = 0;
  /// The alignment that the backend suggests for a segment which is to hold many blocks.
  [[nodiscard]] virtual std::size_t segment_alignment() const noexcept = 0;

  // The rest is for policies that need `Feature::remap`. A block may stand on mapped pages only, and those
  // alone count against the capacity.

  /// The backend's smallest page.
  [[nodiscard]] virtual std::size_t least_page() const noexcept = 0;
  /// A segment of addresses with no page mapped, or none. `page` is a power of two that divides `bytes`.
  [[nodiscard]] virtual std::optional<Segment> reserve(std::size_t bytes, std::size_t page) = 0;
  /// Gives memory to pages that have none: to all of them, or to none if the capacity or the backend refuses.
  [[nodiscard]] virtual bool map(const Pages& pages) = 0;
  /// Takes the memory from pages that hold no block. The backend gets it after the policy has returned.
  virtual void unmap(const Pages& pages) = 0;
  /// As `unmap` and `map`, with the same memory and so at far less cost. If it throws, both are unmapped.
  virtual void remap(const Pages& to, const Pages& from) = 0;

 protected:
  ~SegmentSource() = default;
};

}  // namespace berth
BERTH_END_API
