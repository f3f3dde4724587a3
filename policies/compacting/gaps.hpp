#pragma once

#include <cstddef>
#include <optional>
#include <set>
#include <utility>
#include <vector>

#include "policies/support/range.hpp"

namespace berth::detail {

/// Room that a plan may put blocks in. It need not be free until the plan's earlier moves are made.
struct Gap {
  Segment segment;
  std::size_t begin = 0;
  std::size_t end = 0;
  const Range* anchor = nullptr;  ///< What will stand just before it; see `Space::begin_move`.

  [[nodiscard]] std::size_t size() const noexcept { return end - begin; }
  [[nodiscard]] bool fits(std::size_t bytes, std::size_t alignment) const noexcept {
    return segment.aligned(begin, alignment) + bytes <= end;
  }

  /// Puts a block at the low end, and returns the move that takes it there.
  Move push(const Range& block, std::size_t alignment) noexcept {
    const Placement to{block.size, segment.aligned(begin, alignment), segment.id, anchor->cookie()};
    begin = to.offset + to.size;
    anchor = &block;
    return {block.block, block.placement(), to};
  }
};

/// Gaps by size, for best fit, with the means to try a packing and take it back.
class Gaps {
 public:
  void add(const Gap& gap) {
    if (gap.size() == 0) return;
    gaps_.push_back(gap);
    by_size_.emplace(gap.size(), gaps_.size() - 1);
  }

  void add_all(const Gaps& other) {
    for (const Gap& gap : other.gaps_) add(gap);
  }

  [[nodiscard]] std::size_t largest() const noexcept {
    return by_size_.empty() ? 0 : by_size_.rbegin()->first;
  }

  /// How many have been added; the next one gets this index.
  [[nodiscard]] std::size_t count() const noexcept { return gaps_.size(); }

  /// The index of one of the smallest gaps that take `size` bytes with `alignment`.
  [[nodiscard]] std::optional<std::size_t> find(std::size_t size, std::size_t alignment) const {
    // Past a few that padding rules out, skip to those that it cannot.
    constexpr int most_misfits = 16;
    auto entry = by_size_.lower_bound({size, 0});
    for (int misfits = 0; entry != by_size_.end() && !gaps_[entry->second].fits(size, alignment); ++misfits) {
      entry = misfits < most_misfits ? std::next(entry) : by_size_.lower_bound({size + alignment, 0});
    }
    return entry != by_size_.end() ? std::optional(entry->second) : std::nullopt;
  }

  [[nodiscard]] std::optional<Move> fill(const Range& block, std::size_t alignment) {
    const std::optional<std::size_t> index = find(block.size, alignment);
    if (!index) return std::nullopt;
    Gap gap = history_.emplace_back(*index, gaps_[*index]).second;
    const Move move = gap.push(block, alignment);
    replace(*index, gap);
    return move;
  }

  /// Makes a gap unusable, as if it were filled.
  void close(std::size_t index) {
    history_.emplace_back(index, gaps_[index]);
    replace(index, {});
  }

  /// Keeps, or takes back, the fills since the last call of either.
  void commit() noexcept { history_.clear(); }
  void roll_back() {
    for (; !history_.empty(); history_.pop_back()) replace(history_.back().first, history_.back().second);
  }

 private:
  void replace(std::size_t index, const Gap& gap) {
    auto entry = by_size_.extract({gaps_[index].size(), index});
    entry.value().first = gap.size();
    by_size_.insert(std::move(entry));
    gaps_[index] = gap;
  }

  std::vector<Gap> gaps_;
  std::set<std::pair<std::size_t, std::size_t>> by_size_;
  std::vector<std::pair<std::size_t, Gap>> history_;
};

}  // namespace berth::detail
