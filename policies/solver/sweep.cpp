#include "policies/solver/sweep.hpp"

#include <map>
#include <set>

namespace berth::detail {
namespace {

constexpr std::uint64_t work_of_a_change = 400;

/// The free ranges below a top, above which all is free.
class Holes {
 public:
  explicit Holes(std::size_t top) noexcept : top_(top) {}

  [[nodiscard]] std::size_t take(const PlanItem& item) {
    auto hole = by_size_.lower_bound({item.size, 0});
    if (hole != by_size_.end() && item.aligned(hole->second) + item.size > hole->second + hole->first)
      hole = by_size_.lower_bound({item.size + item.alignment - 1, 0});
    const std::size_t begin = hole != by_size_.end() ? hole->second : top_;
    const std::size_t offset = item.aligned(begin);
    if (hole == by_size_.end()) {
      top_ = offset + item.size;
    } else {
      const std::size_t end = begin + hole->first;
      erase(ends_.find(begin));
      add(offset + item.size, end);
    }
    add(begin, offset);
    return offset;
  }

  void release(std::size_t begin, std::size_t end) {
    auto after = ends_.lower_bound(begin);
    if (after != ends_.end() && after->first == end) {
      end = after->second;
      erase(after++);
    }
    if (after != ends_.begin() && std::prev(after)->second == begin) {
      begin = std::prev(after)->first;
      erase(std::prev(after));
    }
    end == top_ ? void(top_ = begin) : add(begin, end);
  }

 private:
  using Ends = std::map<std::size_t, std::size_t>;

  void add(std::size_t begin, std::size_t end) {
    if (begin == end) return;
    ends_.emplace(begin, end);
    by_size_.emplace(end - begin, begin);
  }
  void erase(Ends::iterator hole) noexcept {
    by_size_.erase({hole->second - hole->first, hole->first});
    ends_.erase(hole);
  }

  std::size_t top_;
  Ends ends_;  ///< By where they begin.
  std::set<std::pair<std::size_t, std::size_t>> by_size_;
};

}  // namespace

Task plan_by_sweep(Pace& pace, const PlanProblem& problem, std::vector<std::size_t>& offsets) {
  const std::vector<PlanItem>& items = problem.items;
  co_await pace.fill(offsets, items.size());
  std::vector<bool> is_fixed(items.size());
  std::size_t ground = problem.base;
  for (const auto& [item, offset] : problem.fixed) {
    is_fixed[item] = true;
    offsets[item] = offset;
    ground = std::max(ground, offset + items[item].size);
  }
  std::vector<std::size_t> by_end;
  co_await pace.fill(by_end, items.size(), 0, std::identity());
  co_await pace.sort(by_end, [&](std::size_t item) { return items[item].end; });

  Holes holes(ground);
  std::size_t born = 0;
  std::size_t dead = 0;
  co_await pace.repeat(2 * items.size(), work_of_a_change, [&](std::size_t /*change*/) {
    const bool is_birth = born < items.size() && items[born].begin < items[by_end[dead]].end;
    const std::size_t item = is_birth ? born++ : by_end[dead++];
    if (is_fixed[item]) return;
    is_birth ? void(offsets[item] = holes.take(items[item]))
             : holes.release(offsets[item], offsets[item] + items[item].size);
  });
}

}  // namespace berth::detail
