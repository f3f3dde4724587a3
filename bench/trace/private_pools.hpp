#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <map>
#include <span>

#include "bench/trace/layout.hpp"

namespace berth::bench {

/// Follows a snapshot's private pools through its events. Their idle bytes serve nothing else, and each
/// replay of a CUDA graph writes to them with no event.
class PrivatePools {
 public:
  /// Takes one of their segments, as it is at the end.
  void add(const SegmentChange& segment) { segments_.try_emplace(segment.address, segment); }

  /// Finds when each segment was taken. Before that, its addresses may have been another's.
  void find_beginnings(std::span<const SegmentChange> changes) {
    for (const SegmentChange& change : changes) {
      SegmentChange* const segment = change.is_taken ? segment_at(change.address) : nullptr;
      if (segment != nullptr && (!segment->is_pages || segment->event == 0)) segment->event = change.event;
    }
    for (const auto& [address, segment] : segments_) coming_.emplace(segment.event, segment.bytes);
  }

  /// Events are counted from 1, and come in order.
  void count_block(std::size_t event, std::uint64_t address, std::size_t bytes, bool is_allocated) {
    const SegmentChange* const segment = segment_at(address);
    if (segment != nullptr && segment->event <= event) live_bytes_ += is_allocated ? bytes : -bytes;
  }

  void end_event(std::size_t event, std::size_t all_live_bytes) {
    for (; !coming_.empty() && coming_.begin()->first <= event; coming_.erase(coming_.begin()))
      reserved_bytes_ += coming_.begin()->second;
    peak_live_bytes_ = std::max(peak_live_bytes_, all_live_bytes);
    peak_with_idle_ =
        std::max(peak_with_idle_, all_live_bytes + reserved_bytes_ - std::min(reserved_bytes_, live_bytes_));
  }

  /// What their idle bytes add to the peak.
  [[nodiscard]] std::size_t added_bytes() const noexcept { return peak_with_idle_ - peak_live_bytes_; }

 private:
  [[nodiscard]] SegmentChange* segment_at(std::uint64_t address) {
    const auto after = segments_.upper_bound(address);
    if (after == segments_.begin()) return nullptr;
    SegmentChange& segment = std::prev(after)->second;
    return address - segment.address < segment.bytes ? &segment : nullptr;
  }

  std::map<std::uint64_t, SegmentChange> segments_;
  std::multimap<std::size_t, std::size_t> coming_;  ///< Bytes, by event.
  std::size_t reserved_bytes_ = 0;
  std::size_t live_bytes_ = 0;
  std::size_t peak_live_bytes_ = 0;
  std::size_t peak_with_idle_ = 0;
};

}  // namespace berth::bench
