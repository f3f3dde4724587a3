#pragma once

#include <functional>

#include "core/src/streams/captures.hpp"
#include "core/src/streams/stream_pools.hpp"
#include "core/src/threads/thread_heaps.hpp"
#include "core/src/watching/watchers.hpp"

namespace berth::detail {

/// Takes a freed block back to its policy, and idle memory back to the backend.
///
/// A free waits for nothing. If it comes during another thread's slow work, or its block is claimed, it is
/// counted and told at once, and the rest of it is queued as a chore. The caller owns the lock, but for
/// `free`.
class Reclaimer {
 public:
  Reclaimer(AllocatorLock& lock, Device& device, SegmentTable& segments, BlockTable& blocks, Pools& pools,
            ThreadHeaps& heaps, StreamOrder& order, StreamPools& stream_pools, const Captures& captures,
            Watchers& watchers, ErrorReporter& reporter) noexcept
      : lock_(lock),
        device_(device),
        blocks_(blocks),
        pools_(pools),
        heaps_(heaps),
        segments_(segments),
        order_(order),
        stream_pools_(stream_pools),
        captures_(captures),
        watchers_(watchers),
        reporter_(reporter) {}

  /// Sets what drops a freed block's copy in a tier, and stops tracking it.
  void set_untracker(std::function<void(Block&)> untrack) noexcept { untrack_ = std::move(untrack); }
  void untrack(Block& block) noexcept {
    if (block.is_tracked() || block.is_asleep()) untrack_(block);
  }

  /// Frees a live block, and tells the error handler of any failure. The caller may be a guest, before or
  /// after.
  void free(Block& block) noexcept;
  /// Returns whether there were any whose block is not claimed.
  bool finish_queued_frees() noexcept;
  /// Whether any freed block has not reached its pool yet.
  [[nodiscard]] bool has_waiting() const noexcept {
    return !queue_.is_empty() || !after_capture_.is_empty() || order_.has_held() ||
           stream_pools_.has_waiting();
  }
  /// Takes back a block that was never handed out.
  void take_back(Block& block, std::size_t bytes);

  [[nodiscard]] ThreadHeaps& heaps() const noexcept { return heaps_; }
  /// Gives the main policy every block that has been freed, so that it sees all the free space.
  void gather_free_space();
  /// Releases what is idle until no more than `keep_bytes` is reserved, and returns how many bytes.
  [[nodiscard]] std::size_t trim(std::size_t keep_bytes);
  /// Releases all the idle memory of one name's pools, unless it keeps its pages.
  void trim_pool(const NamedPool& named);
  /// Has the streams' pools release all their idle memory, and the main pool too if one of those is `asking`.
  /// Returns whether they had any.
  bool trim_stream_pools(const StreamPool* asking);
  /// Has the pools that share their idle memory release about `bytes` of it, or all. `asking` is spared, and
  /// may be null. Returns whether they had any.
  bool release_idle(std::size_t bytes, const Pool* asking);
  /// Brings every freed block back to its policy, so that none is cached or waits for a stream.
  void gather_all_free_space();

 private:
  [[nodiscard]] bool must_outlast_capture(const Block& block) const noexcept;
  void dispose_or_queue(Block& block, bool was_raw);
  void dispose(Block& block);
  void retire(Block& block);
  void trim_main_pool(std::size_t keep_bytes);

  AllocatorLock& lock_;
  Device& device_;
  BlockTable& blocks_;
  Pools& pools_;
  ThreadHeaps& heaps_;
  SegmentTable& segments_;
  StreamOrder& order_;
  StreamPools& stream_pools_;
  const Captures& captures_;
  Watchers& watchers_;
  ErrorReporter& reporter_;
  std::function<void(Block&)> untrack_;
  BlockQueue queue_;
  BlockQueue after_capture_;
};

}  // namespace berth::detail
