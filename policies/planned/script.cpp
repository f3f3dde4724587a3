#include "policies/planned/script.hpp"

#include <algorithm>

namespace berth::detail {
namespace {

/// A request or two may have been left out, or made with another size.
constexpr std::size_t most_lines_skipped = 3;

}  // namespace

Script::Script(std::vector<Line> lines, std::size_t grain, std::size_t spare_ranks)
    : lines_(std::move(lines)), next_(lines_.data()), grain_(grain) {
  for (const Line& line : lines_) {
    recent_ = with_size(recent_, line.size);
    if (line.offset == unlimited) continue;
    offsets_.push_back(line.offset);
    height_ = std::max(height_, line.offset + line.size);
  }
  for (std::size_t spare = 0; spare < spare_ranks; ++spare)
    offsets_.push_back(align_down(height_ / spare_ranks * spare, grain));
  std::sort(offsets_.begin(), offsets_.end());
  offsets_.erase(std::unique(offsets_.begin(), offsets_.end()), offsets_.end());
  by_recent_.reserve(lines_.size());
  for (Line& line : lines_) {
    recent_ = with_size(recent_, line.size);
    by_recent_.emplace_back(recent_, by_recent_.size());
    if (line.offset != unlimited) line = line_at(rank_from(line.offset), line.size);
  }
  std::sort(by_recent_.begin(), by_recent_.end());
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
