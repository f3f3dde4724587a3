#include "bench/trace/layout.hpp"

#include <algorithm>

namespace berth::bench {
namespace {

std::uint64_t end_of(const SegmentChange& segment) noexcept { return segment.address + segment.bytes; }

bool joins(const SegmentChange& low, const SegmentChange& high) noexcept {
  return low.is_pages && high.is_pages && low.stream == high.stream && end_of(low) == high.address;
}

}  // namespace

std::size_t Layout::reserved_at(std::size_t event) const noexcept {
  const auto after = std::ranges::upper_bound(reserved, event, {}, &Level::event);
  return after == reserved.begin() ? 0 : std::prev(after)->bytes;
}

std::vector<std::uint64_t> Layout::addresses_at(std::size_t event) const {
  std::vector<std::uint64_t> latest = addresses;
  for (const Move& move : moves) {
    if (move.event <= event) latest[move.block] = move.address;
  }
  return latest;
}

std::vector<SegmentChange> Layout::segments_at(std::size_t event) const {
  SegmentMap held;
  for (const SegmentChange& change : segments) {
    if (change.event <= event) held.apply(change);
  }
  return held.segments();
}

void SegmentMap::apply(const SegmentChange& change, const OnCut& on_cut) {
  if (change.bytes == 0) return;
  const std::uint64_t begin = change.address;
  const std::uint64_t end = end_of(change);
  auto next = by_address_.upper_bound(begin);
  if (next != by_address_.begin() && end_of(std::prev(next)->second) > begin) --next;
  while (next != by_address_.end() && next->first < end) {
    const SegmentChange old = next->second;
    const auto part = [&](std::uint64_t from, std::uint64_t to) {
      return SegmentChange{from, to - from, old.stream, true, old.is_pages, old.event};
    };
    next = by_address_.erase(next);
    if (old.address < begin) by_address_.emplace(old.address, part(old.address, begin));
    if (end_of(old) > end) by_address_.emplace(end, part(end, end_of(old)));
    if (on_cut) on_cut(part(std::max(old.address, begin), std::min(end_of(old), end)));
  }
  if (change.is_taken) by_address_.emplace(change.address, change);
}

std::vector<SegmentChange> SegmentMap::segments() const {
  std::vector<SegmentChange> joined;
  for (const auto& [address, segment] : by_address_) {
    if (!joined.empty() && joins(joined.back(), segment)) {
      joined.back().bytes += segment.bytes;
    } else {
      joined.push_back(segment);
    }
  }
  return joined;
}

}  // namespace berth::bench
