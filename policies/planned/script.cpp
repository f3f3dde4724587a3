#include "policies/planned/script.hpp"

#include <algorithm>
#include <cassert>
#include <functional>

namespace berth::detail {
namespace {

/// A request or two may have been left out, or made with another size.
constexpr std::size_t most_lines_skipped = 3;

}  // namespace

Script::Script(std::vector<Line> lines, std::size_t grain) : grain_(grain) {
  Pace in_one_slice(INT64_MAX);
  [[maybe_unused]] const bool is_done = build(in_one_slice, std::move(lines), 0).is_done();
  assert(is_done);
}

Task Script::build(Pace& pace, std::vector<Line> lines, std::size_t spare_ranks) {
  lines_ = std::move(lines);
  next_ = lines_.data();
  std::vector<std::size_t> offsets;
  offsets.reserve(lines_.size() + spare_ranks);
  co_await pace.repeat(lines_.size(), 12, [&](std::size_t number) {
    const Line& line = lines_[number];
    recent_ = with_size(recent_, line.size);
    if (line.offset == unlimited) return;
    offsets.push_back(line.offset);
    height_ = std::max(height_, line.offset + line.size);
  });
  co_await pace.sort(offsets, std::identity());
  offsets_.reserve(offsets.size() + spare_ranks);
  std::size_t own = 0;
  std::size_t spare = 0;
  co_await pace.repeat(offsets.size() + spare_ranks, 12, [&](std::size_t /*number*/) {
    const std::size_t even =
        spare < spare_ranks ? align_down(height_ / spare_ranks * spare, grain_) : unlimited;
    const bool is_own = own < offsets.size() && offsets[own] <= even;
    const std::size_t offset = is_own ? offsets[own] : even;
    ++(is_own ? own : spare);
    if (offsets_.empty() || offsets_.back() != offset) offsets_.push_back(offset);
  });
  co_await pace.fill(by_recent_, lines_.size(), 150, [&](std::size_t number) {
    Line& line = lines_[number];
    recent_ = with_size(recent_, line.size);
    if (line.offset != unlimited) line = line_at(rank_from(line.offset), line.size);
    return std::pair(recent_, number);
  });
  co_await pace.sort(by_recent_, [](const auto& entry) { return entry.first; });
}

std::size_t Script::rank_from(std::size_t offset) const noexcept {
  return static_cast<std::size_t>(std::lower_bound(offsets_.begin(), offsets_.end(), offset) -
                                  offsets_.begin());
}

Script::Line Script::line_at(std::size_t rank, std::size_t size) const noexcept {
  return {size, offsets_[rank], static_cast<std::uint32_t>(rank),
          static_cast<std::uint32_t>(rank_from(offsets_[rank] + size) - 1)};
}

const Script::Line* Script::search(std::size_t size) const noexcept {
  const std::uint64_t recent = with_size(recent_, size);
  const auto here = static_cast<std::size_t>(next_ - lines_.data());
  // The nearest ahead, around the circle.
  for (const std::size_t from : {here, std::size_t{0}}) {
    const auto found = std::lower_bound(by_recent_.begin(), by_recent_.end(), std::pair(recent, from));
    if (found != by_recent_.end() && found->first == recent && lines_[found->second].size == size)
      return &lines_[found->second];
  }
  for (std::size_t skipped = 1; skipped <= most_lines_skipped; ++skipped) {
    if (const Line& line = lines_[(here + skipped) % lines_.size()]; line.size == size) return &line;
  }
  return nullptr;
}

}  // namespace berth::detail
