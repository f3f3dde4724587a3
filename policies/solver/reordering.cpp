#include "policies/solver/reordering.hpp"

#include <algorithm>
#include <array>

namespace berth::detail {
namespace {

constexpr std::size_t usual_orders = 7;

/// The greatest load in any stretch of time, in O(log n).
class BusiestLoads {
 public:
  Task build(Pace& pace, const std::vector<std::size_t>& loads) {
    leaves_ = loads.size();
    co_await pace.fill(tree_, 2 * leaves_, 0,
                       [&](std::size_t node) { return node < leaves_ ? 0 : loads[node - leaves_]; });
    co_await pace.repeat(leaves_ - 1, 2, [&](std::size_t number) {
      const std::size_t node = leaves_ - 1 - number;
      tree_[node] = std::max(tree_[2 * node], tree_[2 * node + 1]);
    });
  }

  [[nodiscard]] std::size_t in_life_of(const PlanItem& item) const noexcept {
    std::size_t most = 0;
    for (std::size_t left = leaves_ + item.begin, right = leaves_ + item.end; left < right;
         left /= 2, right /= 2) {
      if (left % 2 == 1) most = std::max(most, tree_[left++]);
      if (right % 2 == 1) most = std::max(most, tree_[--right]);
    }
    return most;
  }

 private:
  std::size_t leaves_ = 0;
  std::vector<std::size_t> tree_;
};

}  // namespace

Reordering::Reordering(Pace& pace, const PlanProblem& problem)
    : pace_(pace),
      problem_(problem),
      first_fit_(problem),
      is_fixed_(problem.items.size()),
      random_(problem.items.size()) {
  for (const auto& [item, offset] : problem.fixed) is_fixed_[item] = true;
}

Task Reordering::pass(std::size_t goal) {
  if (offsets_.empty()) co_await pace_.fill(offsets_, problem_.items.size());
  const auto copy_of_offset = [this](std::size_t item) { return offsets_[item]; };
  if (lines_.size() < usual_orders) {
    Line line{{}, {}, 0};
    co_await put_in_usual_order(lines_.size(), line.order);
    co_await place_in(line.order);
    line.least_height = height_;
    co_await pace_.fill(line.offsets, offsets_.size(), 0, copy_of_offset);
    if (height_ != unlimited) lines_.push_back(std::move(line));
    co_return;
  }
  // A line gets turns for being near the goal, and loses them while it gains nothing.
  const auto doubt = [&](const Line& line) {
    return static_cast<double>(line.least_height - std::min(goal, line.least_height) + 1) *
           static_cast<double>(line.passes_since_gain + 1);
  };
  Line& line = *std::ranges::min_element(lines_, {}, doubt);
  co_await bring_forward(line, goal);
  co_await place_in(line.order);
  line.offsets.clear();
  co_await pace_.fill(line.offsets, offsets_.size(), 0, copy_of_offset);
  line.passes_since_gain = height_ < line.least_height ? 0 : line.passes_since_gain + 1;
  line.least_height = std::min(line.least_height, height_);
}

Task Reordering::finish() {
  co_await first_fit_.finish(pace_);
  for (; !lines_.empty(); lines_.pop_back()) co_await pace_.spend(offsets_.size());
}

Task Reordering::put_in_usual_order(std::size_t number, Order& order) {
  BusiestLoads busiest;
  co_await busiest.build(pace_, problem_.loads);
  // The highest come first.
  std::vector<std::pair<double, double>> keys;
  co_await pace_.fill(keys, problem_.items.size(), 80, [&](std::size_t index) {
    const PlanItem& item = problem_.items[index];
    const auto size = static_cast<double>(item.size);
    const auto length = static_cast<double>(item.end - item.begin);
    const auto load = static_cast<double>(busiest.in_life_of(item));
    const std::array<std::pair<double, double>, usual_orders> choices{{{size, length},
                                                                       {load, size},
                                                                       {load, length},
                                                                       {length, size},
                                                                       {size * length, 0},
                                                                       {load, size * length},
                                                                       {-1.0 * item.begin, length}}};
    return std::pair(-choices.at(number).first, -choices.at(number).second);
  });
  co_await pace_.fill(order, keys.size(), 0,
                      [](std::size_t item) { return static_cast<std::uint32_t>(item); });
  co_await pace_.sort(order, [&](std::uint32_t item) { return keys[item]; });
}

Task Reordering::bring_forward(Line& line, std::size_t goal) {
  const auto top_of = [&](std::size_t item) { return line.offsets[item] + problem_.items[item].size; };
  std::size_t height = goal;
  co_await pace_.repeat(line.order.size(), 4,
                        [&](std::size_t item) { height = std::max(height, top_of(item)); });
  const std::size_t too_high = height - random_() % std::max<std::size_t>(height - goal, 1);
  // By turns they go to the very front, all by one share of the way, or each by its own.
  constexpr std::size_t whole_way = 1024;
  const std::uint64_t manner = random_() % 3;
  const std::size_t common_share = manner == 0 ? 0 : random_() % whole_way;
  std::vector<std::pair<std::size_t, std::uint32_t>> places;
  co_await pace_.fill(places, line.order.size(), 20, [&](std::size_t place) {
    const std::uint32_t item = line.order[place];
    std::size_t share = whole_way;
    if (top_of(item) >= too_high)
      share = manner == 2 ? (whole_way + random_() % whole_way) / 2 : common_share;
    return std::pair(place * share, item);
  });
  co_await pace_.sort(places, [](const auto& place) { return place.first; });
  co_await pace_.repeat(places.size(), 2,
                        [&](std::size_t place) { line.order[place] = places[place].second; });
}

Task Reordering::place_in(const Order& order) {
  height_ = unlimited;
  co_await first_fit_.clear(pace_);
  for (const std::pair<std::uint32_t, std::size_t>& fixed : problem_.fixed) {
    if (pace_.is_spent()) co_return;
    first_fit_.put_at(problem_.items[fixed.first], offsets_[fixed.first] = fixed.second);
    co_await pace_.spend(first_fit_.take_work());
  }
  std::size_t height = 0;
  for (const std::uint32_t item : order) {
    if (pace_.is_spent()) co_return;
    if (!is_fixed_[item]) {
      first_fit_.begin_placing(problem_.items[item]);
      std::optional<std::size_t> offset;
      while (!(offset = first_fit_.go_on_placing(problem_.items[item])))
        co_await pace_.spend(first_fit_.take_work());
      offsets_[item] = *offset;
    }
    height = std::max(height, offsets_[item] + problem_.items[item].size);
    co_await pace_.spend(first_fit_.take_work());
  }
  height_ = height;
}

}  // namespace berth::detail
