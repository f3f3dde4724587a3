#pragma once

#include <atomic>
#include <memory>

#include "core/src/streams/captures.hpp"
#include "core/src/streams/stream_pools.hpp"

namespace berth::detail {

/// What can be done to a block by its pointer, but for resizing it. Each member takes the lock, and throws
/// the misuse if there is no such block.
class RawBlocks {
 public:
  RawBlocks(AllocatorLock& lock, Device& device, SegmentTable& segments, BlockTable& blocks,
            const Pools& pools, StreamOrder& order, const StreamPools& stream_pools, Captures& captures,
            ErrorReporter& reporter) noexcept
      : lock_(lock),
        device_(device),
        segments_(segments),
        blocks_(blocks),
        pools_(pools),
        order_(order),
        stream_pools_(stream_pools),
        captures_(captures),
        reporter_(reporter) {}

  /// For a free that found no raw block at `pointer`. It reports the misuse, unless another allocator has the
  /// block.
  void free_elsewhere(void* pointer) noexcept;

  /// From here on, a block that another default allocator made is passed to that one; see
  /// `DefaultAllocators`.
  void note_being_a_default() noexcept { was_default_.store(true, std::memory_order_relaxed); }
  [[nodiscard]] bool was_default() const noexcept { return was_default_.load(std::memory_order_relaxed); }
  /// That other allocator, if `pointer` is such a block.
  [[nodiscard]] std::shared_ptr<AllocatorInterface> other_owner_of(const void* pointer) const;

  // These three serve a free, and so wait for no slow work. The first two throw nothing.
  [[nodiscard]] bool owns(const void* pointer) const noexcept;
  [[nodiscard]] bool has_bytes(const void* pointer) const noexcept;
  [[nodiscard]] std::size_t size_of(const void* pointer) const;
  /// For a caller that holds the lock, even as a guest.
  [[nodiscard]] const Block& live_block(const void* pointer) const;

  void require_raw(const void* pointer) const;
  enum class Purpose : std::uint8_t { deep_copy, reallocation };
  /// Copies between two live blocks, after every raw use of `from`.
  void copy(const void* to, const void* from, std::size_t bytes, Stream stream, Purpose purpose);
  /// As `PageableMemory::move`, for a block `from` that is freed next.
  void move_pages(void* to, void* from, std::size_t bytes);
  /// Zeroes a block from `offset` to its end.
  void zero(const void* pointer, std::size_t offset, Stream stream);
  void add_use(const void* pointer, Stream stream);
  void add_far_use(const void* pointer, Backend& owner, Stream stream);

 private:
  AllocatorLock& lock_;
  Device& device_;
  SegmentTable& segments_;
  BlockTable& blocks_;
  const Pools& pools_;
  StreamOrder& order_;
  const StreamPools& stream_pools_;
  Captures& captures_;
  ErrorReporter& reporter_;
  std::atomic<bool> was_default_{false};
};

}  // namespace berth::detail
