#include <algorithm>
#include <ostream>

#include <berth/snapshot.hpp>

#include "core/internal/text.hpp"

namespace berth {
namespace {

std::string counted(std::size_t count, const char* noun) {
  return std::to_string(count) + " " + noun + (count == 1 ? "" : "s");
}

std::string range_line(std::size_t offset, std::size_t bytes, const std::string& what) {
  const auto padded = [](const std::string& text, std::size_t width) {
    return std::string(width - std::min(width, text.size()), ' ') + text;
  };
  return padded(std::to_string(offset), 14) + padded(format_size(bytes), 13) + "  " + what + "\n";
}

std::string in_pool(const std::string& name) {
  return name.empty() ? "" : ", in pool " + detail::quote(name);
}

std::string text_of(const PoolStats& pool) {
  return "pool " + detail::quote(pool.name) + ": live " + format_size(pool.live_bytes) + " in " +
         counted(pool.live_blocks, "block") + ", reserved " + format_size(pool.reserved_bytes) +
         (pool.keeps_pages ? ", keeps its pages" : "") + (pool.asleep ? ", asleep" : "") + "\n";
}

std::string text_of(const SegmentSnapshot& segment) {
  std::string text = "segment " + std::to_string(segment.id) + ": " + format_size(segment.size) + " at " +
                     detail::format_pointer(segment.base);
  if (segment.scratch) return text + ", scratch space for moves\n";
  text += ", " + counted(segment.blocks.size(), "block") + in_pool(segment.pool) + "\n";
  std::size_t end = 0;
  for (const BlockSnapshot& block : segment.blocks) {
    if (block.offset > end) text += range_line(end, block.offset - end, "free");
    text += range_line(block.offset, block.size,
                       "block " + std::to_string(block.id) + (block.bound ? ", bound" : ", raw") +
                           (block.pins != 0 ? ", " + counted(block.pins, "pin") : "") +
                           (block.pool != segment.pool ? in_pool(block.pool) : ""));
    end = block.offset + block.placed_size;
  }
  return segment.size > end ? text + range_line(end, segment.size - end, "free") : text;
}

}  // namespace

std::string to_string(const Snapshot& snapshot) {
  const Stats& stats = snapshot.stats;
  std::string text = detail::printable(snapshot.policy + " on " + snapshot.backend) + "\n";
  text += "live " + format_size(stats.live_bytes) + " in " + counted(stats.live_blocks, "block") + " (peak " +
          format_size(stats.peak_live_bytes) + "), reserved " + format_size(stats.reserved_bytes) +
          " (peak " + format_size(stats.peak_reserved_bytes) + ")" +
          (snapshot.capacity == unlimited ? "" : " of " + format_size(snapshot.capacity)) + "\n";
  text += "largest hole " + format_size(stats.largest_free_bytes) + ", moved " +
          format_size(stats.moved_bytes) + ", " +
          (stats.remapped_bytes != 0 ? "remapped " + format_size(stats.remapped_bytes) + ", " : "") +
          (stats.copied_bytes != 0 ? "copied " + format_size(stats.copied_bytes) + ", " : "") +
          counted(stats.backend_calls, "backend call") + ", " + counted(stats.misuses, "misuse") + "\n";
  for (const PoolStats& pool : snapshot.pools) text += text_of(pool);
  for (const SegmentSnapshot& segment : snapshot.segments) text += text_of(segment);
  for (const TierSnapshot& tier : snapshot.tiers) {
    text += "tier " + detail::printable(tier.name) + ": " + format_size(tier.held_bytes) + " (peak " +
            format_size(tier.peak_bytes) + ")" +
            (tier.limit == unlimited ? "" : " of " + format_size(tier.limit)) + "\n";
  }
  return text;
}

std::ostream& operator<<(std::ostream& out, const Snapshot& snapshot) { return out << to_string(snapshot); }

}  // namespace berth
