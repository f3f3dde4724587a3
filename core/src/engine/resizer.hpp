#pragma once

#include <cstddef>
#include <optional>

#include "core/src/engine/oom_recovery.hpp"

namespace berth::detail {

/// Changes a raw block's size with no copy: where it stands, or by taking its pages to a range of its own.
/// Each member takes the lock, and throws the misuse if there is no such block or its pool is asleep.
class Resizer {
 public:
  Resizer(AllocatorLock& lock, Device& device, SegmentTable& segments, BlockTable& blocks, Pools& pools,
          ThreadHeaps& heaps, StreamOrder& order, const StreamPools& stream_pools, Watchers& watchers,
          OomRecovery& recovery) noexcept
      : lock_(lock),
        device_(device),
        segments_(segments),
        blocks_(blocks),
        pools_(pools),
        heaps_(heaps),
        order_(order),
        stream_pools_(stream_pools),
        watchers_(watchers),
        recovery_(recovery) {}

  [[nodiscard]] bool resize_in_place(void* pointer, std::size_t bytes);
  /// Returns the block's new address, or null if its pages cannot go. It waits for the work on the block,
  /// and any stream may use it afterwards.
  [[nodiscard]] void* move_to_own_range(void* pointer, std::size_t bytes, const AllocateOptions& options);
  /// Lowers a block's size, and leaves its place as large as it is.
  void truncate(const void* pointer, std::size_t bytes);

 private:
  /// What the observers are told once a block has its new size.
  struct Events {
    BlockEvent before;
    BlockEvent after;
  };

  [[nodiscard]] Block& open_block(const void* pointer) const;
  [[nodiscard]] bool resize_by_policy(Block& block, std::size_t bytes);
  [[nodiscard]] bool resize_in_range(Block& block, std::size_t bytes);

  [[nodiscard]] bool may_move_pages(const Block& block, std::size_t bytes, std::size_t reserve) const;
  /// The pages that no other block touches.
  [[nodiscard]] Pages own_pages_of(const Block& block) const noexcept;
  /// A range that has all the memory for a block of `bytes`, but for what its own pages will bring.
  [[nodiscard]] std::optional<Placement> prepare_range(const Block& block, std::size_t bytes,
                                                       std::size_t reserve);
  /// Zeroes what will follow the block's present bytes, up to `bytes`.
  void zero_added_bytes(const Block& block, const Placement& to, std::size_t bytes);
  /// If it returns false or throws, the block is as it was.
  [[nodiscard]] bool carry_bytes(const Block& block, const Placement& to);
  /// Returns how many of them went with the system's pages. The rest are copied.
  std::size_t carry_edge(const Placement& to, const Placement& from);
  /// Waits for what `enqueue` gives the default stream.
  void run_on_device(const std::function<void(Backend&)>& enqueue);
  /// A block that only `reallocate` has taken out of its pool lives on that pool's idle pages, as it would
  /// there.
  void release_idle_for(const NamedPool& named, std::size_t bytes);
  void wait_for_work_on(const Block& block);

  /// With another `pool`, the place is a new one.
  [[nodiscard]] Events change_size(Block& block, const Placement& placement, std::size_t bytes,
                                   Pool* pool = nullptr);
  void tell(const Events& events) noexcept;

  AllocatorLock& lock_;
  Device& device_;
  SegmentTable& segments_;
  BlockTable& blocks_;
  Pools& pools_;
  ThreadHeaps& heaps_;
  StreamOrder& order_;
  const StreamPools& stream_pools_;
  Watchers& watchers_;
  OomRecovery& recovery_;
};

}  // namespace berth::detail
