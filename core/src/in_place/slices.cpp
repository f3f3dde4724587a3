#include "core/src/in_place/slices.hpp"

#include <algorithm>
#include <functional>

#include "core/internal/at_exit.hpp"

namespace berth::detail {
namespace {

/// Keeps the first `count` by time. Equal ones go by address, so that a run can be repeated.
template <class Order>
void keep_first(std::vector<Slices::Candidate>& candidates, std::size_t count, Order comes_first) {
  const auto end = candidates.begin() + static_cast<std::ptrdiff_t>(std::min(count, candidates.size()));
  std::ranges::partial_sort(candidates, end, comes_first, [](const Slices::Candidate& candidate) {
    const Slice& first = candidate.slices.front();
    return std::tuple(candidate.time_to_next_use, first.page.segment, first.page.offset);
  });
  candidates.erase(end, candidates.end());
}

}  // namespace

Slices::Range Slices::within(const void* start, std::size_t bytes) noexcept {
  const auto* const begin = static_cast<const std::byte*>(start);
  auto first = map_.upper_bound(begin);
  if (first != map_.begin()) {
    const PageKeeper::Bytes before = std::prev(first)->second.span;
    if (begin < before.data() + before.size()) --first;
  }
  auto end = first;
  while (end != map_.end() && end->first < begin + bytes) ++end;
  return {first, end};
}

Slices::Range Slices::on(const Pages& page) noexcept {
  return within(segments_.address_of({0, page.offset, page.segment}), page.size);
}

Slices::Range Slices::add(const Block& block) {
  const auto [size, offset, segment, cookie] = Placement(block.placement);
  AtExit undo([&] { erase(within(block.address, block.placement.size)); });
  for (std::size_t done = 0; done < size;) {
    const std::size_t page = align_down(offset + done, page_);
    const std::size_t bytes = std::min(size - done, page + page_ - offset - done);
    std::byte* const start = static_cast<std::byte*>(block.address) + done;
    Slice& slice = map_[start];
    slice.span = {start, bytes};
    slice.page = {segment, page, page_};
    slice.block = &block;
    slice.live_bytes = std::min(bytes, block.size - std::min(done, block.size));
    slice.history.start(operations_.now());
    done += bytes;
  }
  undo.cancel();
  return within(block.address, size);
}

template <class Visitor>
void Slices::for_each_fixed(Visitor visit) const {
  blocks_.for_each([&](const Block& block) {
    if (block.is_spare() || !block.has_memory()) return;
    const auto* const start = static_cast<const std::byte*>(block.address);
    if (block.size >= least_spillable_bytes && map_.contains(start)) return;
    const std::size_t head = block.placement.offset % page_;
    visit(start - head, start - head + align_down(head + block.placement.size - 1, page_));
  });
}

std::vector<Slices::Candidate> Slices::victims(std::size_t bytes, bool only_staged) {
  std::vector<const std::byte*> fixed;
  for_each_fixed([&](const std::byte* first, const std::byte* last) {
    if (fixed.empty() || fixed.back() != first) fixed.push_back(first);
    if (last != first) fixed.push_back(last);
  });
  std::ranges::sort(fixed);
  std::vector<Candidate> candidates;
  for (auto next = map_.begin(); next != map_.end();) {
    const auto first = next;
    const Pages page = first->second.page;
    const std::byte* const start = segments_.address_of({0, page.offset, page.segment});
    std::uint64_t time = UINT64_MAX;
    bool can_go = !segments_.is_away({page.size, page.offset, page.segment});
    for (; next != map_.end() && next->first < start + page_; ++next) {
      const Slice& slice = next->second;
      can_go = can_go && !operations_.is_any_holding(slice.users) && (!only_staged || slice.is_away());
      if (slice.has_memory()) time = std::min(time, slice.history.time_to_next_use(operations_.now()));
    }
    if (can_go && !std::ranges::binary_search(fixed, start)) candidates.push_back({{first, next}, time});
  }
  keep_first(candidates, align_up(bytes, page_) / page_, std::ranges::greater());
  return candidates;
}

std::vector<Slices::Candidate> Slices::next_needed(std::size_t bytes) {
  std::vector<Candidate> candidates;
  for (auto slice = map_.begin(); slice != map_.end(); ++slice) {
    if (slice->second.is_away() && !slice->second.is_unread_file)
      candidates.push_back(
          {{slice, std::next(slice)}, slice->second.history.time_to_next_use(operations_.now())});
  }
  keep_first(candidates, align_up(bytes, page_) / page_, std::ranges::less());
  return candidates;
}

std::size_t Slices::count_neighbours(std::uint64_t one_id, std::uint64_t other_id) const noexcept {
  std::size_t count = 0;
  const Slice* before = nullptr;
  for (const auto& [start, slice] : map_) {
    if (slice.users.last == 0 || (slice.users.last != one_id && slice.users.last != other_id)) continue;
    if (before != nullptr && before->block != slice.block &&
        before->span.data() + before->span.size() == start)
      ++count;
    before = &slice;
  }
  return count;
}

std::size_t Slices::fixed_bytes() const {
  std::vector<std::pair<const std::byte*, const std::byte*>> runs;
  for_each_fixed(
      [&](const std::byte* first, const std::byte* last) { runs.emplace_back(first, last + page_); });
  std::ranges::sort(runs);
  std::size_t bytes = 0;
  const std::byte* counted = nullptr;
  for (const auto& [begin, end] : runs) {
    if (end > counted) bytes += static_cast<std::size_t>(end - std::max(begin, counted));
    counted = std::max(counted, end);
  }
  return bytes;
}

}  // namespace berth::detail
