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
    std::optional<Placement> taken;
    std::size_t rank = 0;
    for_each_stretch([&](std::size_t begin, std::size_t end, std::size_t largest_gap) {
      if (taken || largest_gap < request.size) return;
      for (rank = std::max(rank, script.rank_from(begin)); !taken && rank < script.ranks();) {
        const Script::Line gap = script.line_at(rank, request.size);
        if (gap.offset + gap.size > end) break;
        if (try_take(gap, request)) taken = placement_of(gap, request);
        rank = std::max(rank + 1, script.rank_from(occupancy.end_of_last_up_to(gap.last_rank)));
      }
    });
    return taken;
  }

  [[nodiscard]] std::size_t largest_free() const noexcept {
    std::size_t largest = 0;
    for_each_stretch([&](std::size_t /*begin*/, std::size_t /*end*/, std::size_t gap) {
      largest = std::max(largest, gap);
    });
    return largest;
  }

  /// Calls `visit(begin, end, largest_gap)` for stretches of the arena, in order. No gap is in two.
  template <class Visitor>
  void for_each_stretch(Visitor visit) const {
    if (!segment) return;
    std::size_t begin = 0;
    for (std::size_t number = 0; number < occupancy.groups(); ++number) {
      const Occupancy::Group group = occupancy.group(number, script);
      if (group.end == 0) continue;
      visit(begin, group.end, std::max(group.begin - std::min(begin, group.begin), group.largest_gap));
      begin = group.end;
    }
    visit(begin, script.height(), script.height() - begin);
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
