#pragma once

#include <algorithm>
#include <optional>
#include <utility>

#include <berth/placement.hpp>

#include "policies/planned/occupancy.hpp"
#include "policies/planned/script.hpp"

namespace berth::detail {

/// A plan, and the arena that it is served from.
struct Stage {
  explicit Stage(Script plan) : script(std::move(plan)), occupancy(script.ranks()) {}

  [[nodiscard]] bool try_take(const Script::Line& line, const Request& request) noexcept {
    return segment && line.offset != unlimited && is_aligned(line, request) && occupancy.try_take(line);
  }

  /// Takes the lowest gap that holds the request, though the lines that were meant for it must then go
  /// elsewhere.
  [[nodiscard]] std::optional<Placement> take_gap(const Request& request) noexcept {
    for (std::size_t rank = 0; segment && rank < script.ranks();) {
      const Script::Line gap = script.line_at(rank, request.size);
      if (gap.offset + gap.size > script.height()) break;
      if (try_take(gap, request)) return placement_of(gap, request);
      rank = std::max(rank + 1, script.rank_from(occupancy.end_of_last_up_to(gap.last_rank)));
    }
    return std::nullopt;
  }

  /// The cookie is odd, where a pool's is the address of a record. It holds the block and its rank.
  [[nodiscard]] Placement placement_of(const Script::Line& line, const Request& request) const noexcept {
    const std::uintptr_t cookie =
        std::uintptr_t{request.block} << 32U | std::uintptr_t{line.first_rank} << 1U | 1U;
    return {line.size, line.offset, segment->id, cookie};
  }
  [[nodiscard]] static bool is_in_an_arena(const Placement& placement) noexcept {
    return (placement.cookie & 1U) != 0;
  }
  [[nodiscard]] static BlockId block_of(const Placement& placement) noexcept {
    return static_cast<BlockId>(placement.cookie >> 32U);
  }
  void release(const Placement& placement) noexcept {
    occupancy.release((placement.cookie & UINT32_MAX) >> 1U);
  }

  [[nodiscard]] bool is_aligned(const Script::Line& line, const Request& request) const noexcept {
    return ((line.offset + segment->skew) & (request.alignment - 1)) == 0;
  }

  Script script;
  Occupancy occupancy;
  std::optional<Segment> segment;
};

}  // namespace berth::detail
