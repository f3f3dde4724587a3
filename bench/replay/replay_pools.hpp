#pragma once

#include <cstddef>
#include <cstdint>
#include <utility>
#include <vector>

#include <berth/allocator_interface.hpp>

#include "bench/replay/replay.hpp"
#include "bench/trace/trace.hpp"

namespace berth::bench {

/// Plays a trace's events on pools and reserves, as far as the allocator can follow them. Where it has no
/// pages, blocks get no reserve, and a pool with a raw block stays awake.
class ReplayPools {
 public:
  ReplayPools(const Trace& trace, AllocatorInterface& allocator, const ReplayOptions& options);

  /// Throws `OutOfMemory`.
  void play(const Event& event);
  [[nodiscard]] std::uint32_t current() const noexcept { return current_; }
  /// It may differ from the trace, after a sleep or a wake that failed.
  [[nodiscard]] bool is_asleep(std::uint32_t pool) const { return pool != 0 && is_asleep_[pool]; }
  [[nodiscard]] const std::vector<bool>& sleeping() const noexcept { return is_asleep_; }
  /// The reserve for the block that is allocated or resized now, or 0.
  [[nodiscard]] std::size_t take_reserve() noexcept { return std::exchange(reserve_, 0); }

 private:
  void sleep(std::uint32_t pool, bool keeps);

  const Trace& trace_;
  AllocatorInterface& allocator_;
  bool is_ignored_;
  bool has_pages_;
  bool may_sleep_;
  PoolScope scope_;
  std::uint32_t current_ = 0;
  std::size_t reserve_ = 0;
  std::vector<bool> is_asleep_;
};

}  // namespace berth::bench
