#include "policies/solver/reordering.hpp"

#include <algorithm>
#include <array>
#include <numeric>

namespace berth::detail {
namespace {

constexpr std::size_t usual_orders = 7;

/// The greatest load in each item's life.
std::vector<std::size_t> busiest_loads(const PlanProblem& problem) {
  const std::size_t leaves = problem.loads.size();
  std::vector<std::size_t> tree(leaves);
  tree.insert(tree.end(), problem.loads.begin(), problem.loads.end());
  for (std::size_t node = leaves - 1; node > 0; --node)
    tree[node] = std::max(tree[2 * node], tree[2 * node + 1]);
  std::vector<std::size_t> busiest;
  for (const PlanItem& item : problem.items) {
    std::size_t& most = busiest.emplace_back();
    for (std::size_t left = leaves + item.begin, right = leaves + item.end; left < right;
         left /= 2, right /= 2) {
      if (left % 2 == 1) most = std::max(most, tree[left++]);
      if (right % 2 == 1) most = std::max(most, tree[--right]);
    }
  }
  return busiest;
}

}  // namespace

Reordering::Reordering(const PlanProblem& problem)
    : problem_(problem),
      first_fit_(problem),
      offsets_(problem.items.size()),
      is_fixed_(problem.items.size()),
      random_(problem.items.size()) {
  for (const auto& [item, offset] : problem.fixed) {
    offsets_[item] = offset;
    is_fixed_[item] = true;
  }
}

const std::vector<std::size_t>& Reordering::pass(std::size_t goal) {
  if (lines_.size() < usual_orders) {
    Order order = usual_order(lines_.size());
    const std::size_t height = place_in(order);
    lines_.push_back({std::move(order), offsets_, height});
    return offsets_;
  }
  // A line gets turns for being near the goal, and loses them while it gains nothing.
  const auto doubt = [&](const Line& line) {
    return static_cast<double>(line.least_height - std::min(goal, line.least_height) + 1) *
           static_cast<double>(line.passes_since_gain + 1);
  };
  Line& line = *std::ranges::min_element(lines_, {}, doubt);
  bring_forward(line, goal);
  const std::size_t height = place_in(line.order);
  line.offsets = offsets_;
  line.passes_since_gain = height < line.least_height ? 0 : line.passes_since_gain + 1;
  line.least_height = std::min(line.least_height, height);
  return offsets_;
}

Reordering::Order Reordering::usual_order(std::size_t number) const {
  const std::vector<std::size_t> busiest = busiest_loads(problem_);
  std::vector<std::pair<double, double>> keys;
  for (const PlanItem& item : problem_.items) {
    const auto size = static_cast<double>(item.size);
    const auto length = static_cast<double>(item.end - item.begin);
    const auto load = static_cast<double>(busiest[keys.size()]);
    const std::array<std::pair<double, double>, usual_orders> choices{{{size, length},
                                                                       {load, size},
                                                                       {load, length},
                                                                       {length, size},
                                                                       {size * length, 0},
                                                                       {load, size * length},
                                                                       {-1.0 * item.begin, length}}};
    keys.push_back(choices.at(number));
  }
  Order order(keys.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(), [&](std::uint32_t item) { return keys[item]; });
  return order;
}

void Reordering::bring_forward(Line& line, std::size_t goal) {
  const auto top_of = [&](std::uint32_t item) { return line.offsets[item] + problem_.items[item].size; };
  std::size_t height = goal;
  for (const std::uint32_t item : line.order) height = std::max(height, top_of(item));
  const std::size_t too_high = height - random_() % std::max<std::size_t>(height - goal, 1);
  // By turns they go to the very front, all by one share of the way, or each by its own.
  constexpr std::size_t whole_way = 1024;
  const std::uint64_t manner = random_() % 3;
  const std::size_t common_share = manner == 0 ? 0 : random_() % whole_way;
  std::vector<std::pair<std::size_t, std::uint32_t>> places;
  for (const std::uint32_t item : line.order) {
    std::size_t share = whole_way;
    if (top_of(item) >= too_high)
      share = manner == 2 ? (whole_way + random_() % whole_way) / 2 : common_share;
    places.emplace_back(places.size() * share, item);
  }
  std::ranges::stable_sort(places, {}, [](const auto& place) { return place.first; });
  for (std::size_t place = 0; place < places.size(); ++place) line.order[place] = places[place].second;
}

std::size_t Reordering::place_in(const Order& order) {
  first_fit_.clear();
  for (const auto& [item, offset] : problem_.fixed) first_fit_.put_at(problem_.items[item], offset);
  std::size_t height = 0;
  for (const std::uint32_t item : order) {
    if (!is_fixed_[item]) offsets_[item] = first_fit_.place(problem_.items[item]);
    height = std::max(height, offsets_[item] + problem_.items[item].size);
  }
  return height;
}

}  // namespace berth::detail
