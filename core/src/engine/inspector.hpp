#pragma once

#include <optional>
#include <string>
#include <vector>

#include <berth/error.hpp>
#include <berth/snapshot.hpp>

#include "core/src/in_place/in_place.hpp"
#include "core/src/sleeping/sleep_tiers.hpp"
#include "core/src/streams/stream_pools.hpp"
#include "core/src/threads/thread_heaps.hpp"
#include "core/src/tiering/tiering.hpp"

namespace berth::detail {

/// Describes an allocator without changing it. The caller owns the lock.
class Inspector {
 public:
  /// `tiering` is null unless the policy spills blocks, and `in_place` unless tensors spill in place.
  Inspector(const SegmentTable& segments, const BlockTable& blocks, const Pools& pools,
            const ThreadHeaps& heaps, const StreamPools& stream_pools, const TrackedBlocks& tracked,
            const std::unique_ptr<Tiering>& tiering, const std::unique_ptr<InPlace>& in_place,
            const SleepTiers& sleep_tiers, const ErrorReporter& reporter, bool moves_blocks) noexcept
      : segments_(segments),
        blocks_(blocks),
        pools_(pools),
        heaps_(heaps),
        stream_pools_(stream_pools),
        tracked_(tracked),
        tiering_(tiering),
        in_place_(in_place),
        sleep_tiers_(sleep_tiers),
        reporter_(reporter),
        moves_blocks_(moves_blocks) {}

  /// For an allocator whose Handles are a runtime's, and mean nothing to the user.
  void advise_for_runtime(std::string remark) noexcept { runtime_remark_ = std::move(remark); }

  [[nodiscard]] Stats stats() const;
  /// Those of them that need no policy.
  [[nodiscard]] Stats counts() const noexcept;
  [[nodiscard]] Snapshot snapshot(const std::string& spec) const;
  /// Says why a request failed and what would help.
  [[nodiscard]] OutOfMemory explain_shortage(std::size_t bytes) const;
  /// Throws if the core's bookkeeping or the policy's contradicts itself. No other call may be running.
  void verify() const;

 private:
  [[nodiscard]] std::size_t largest_free() const;
  [[nodiscard]] std::vector<SegmentSnapshot> describe_segments() const;
  [[nodiscard]] std::string advice(const Shortage& shortage, std::size_t raw_bytes) const;
  /// For a request whose bytes are free, but not where it can use them.
  [[nodiscard]] std::string advice_on_holes(const Shortage& shortage, std::size_t raw_bytes) const;
  /// What to do about the named pools, after the other advice. It may be empty.
  [[nodiscard]] std::string advice_on_pools() const;
  /// Of the pages, or else the segments, that hold a block.
  [[nodiscard]] std::size_t bytes_in_use() const;
  /// That remedy, with a capacity that has room for `bytes` more.
  [[nodiscard]] std::string raise_the_capacity(std::size_t bytes) const;
  [[nodiscard]] std::string advice_with_tiers(std::size_t bytes) const;

  const SegmentTable& segments_;
  const BlockTable& blocks_;
  const Pools& pools_;
  const ThreadHeaps& heaps_;
  const StreamPools& stream_pools_;
  const TrackedBlocks& tracked_;
  const std::unique_ptr<Tiering>& tiering_;
  const std::unique_ptr<InPlace>& in_place_;
  const SleepTiers& sleep_tiers_;
  const ErrorReporter& reporter_;
  bool moves_blocks_;
  std::optional<std::string> runtime_remark_;
};

}  // namespace berth::detail
