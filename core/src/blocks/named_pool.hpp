#pragma once

#include <algorithm>
#include <atomic>
#include <cstddef>

#include <berth/stats.hpp>

#include "core/src/blocks/block.hpp"
#include "core/src/segments/segment_owner.hpp"

namespace berth::detail {

class Pool;

/// What a user calls a pool: all the `Pool`s that go by one name. Those are one for its ordinary blocks, one
/// for the blocks that have a range of their own, and under a runtime one for each further stream.
///
/// The default pool has one of these too, with an empty name, but its figures are not kept here. The caller
/// holds the lock.
struct NamedPool : SegmentOwner {
  [[nodiscard]] bool is_default() const noexcept { return name.empty(); }
  /// Null for the default pool.
  [[nodiscard]] SegmentOwner* as_owner() noexcept { return is_default() ? nullptr : this; }
  /// Whether it may get new blocks, and its blocks may be used.
  [[nodiscard]] bool is_open() const noexcept { return !is_asleep && !is_changing; }
  [[nodiscard]] bool shares_idle_memory() const noexcept { return is_open() && !keeps_pages; }

  void count_in(const Block& block) noexcept {
    if (is_default()) return;
    ++live_blocks;
    live_bytes += block.size;
    peak_live_bytes = std::max(peak_live_bytes, live_bytes);
  }
  void count_out(const Block& block) noexcept {
    if (is_default()) return;
    --live_blocks;
    live_bytes -= block.size;
  }
  [[nodiscard]] PoolStats stats() const {
    return {name,           is_asleep,   keeps_pages,     live_bytes,
            reserved_bytes, live_blocks, peak_live_bytes, peak_reserved_bytes};
  }

  /// Its ordinary blocks bear this pool's id. It has no policy if they *lodge* in the main pool.
  Pool* base = nullptr;
  Pool* ranges = nullptr;   ///< Null until it has had a block with a range of its own.
  bool has_graphs = false;  ///< Graphs may keep bytes in it where no block is live.
  bool is_asleep = false;
  bool is_changing = false;            ///< It is falling asleep, or waking.
  std::atomic<std::size_t> uses{0};    ///< The calls that are working on its bytes with the lock dropped.
  std::atomic<std::size_t> shares{0};  ///< How often other processes have its blocks open.
  std::size_t live_bytes = 0;
  std::size_t live_blocks = 0;
  std::size_t peak_live_bytes = 0;
};

}  // namespace berth::detail
