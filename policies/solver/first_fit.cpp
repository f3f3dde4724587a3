#include "policies/solver/first_fit.hpp"

#include <algorithm>
#include <bit>

namespace berth::detail {

namespace {

// In the units of a `Pace`.
constexpr std::uint64_t work_of_a_node = 60;
constexpr std::uint64_t work_of_a_look = 2;
constexpr std::uint64_t ranges_shifted_for_a_unit = 4;

constexpr std::uint64_t most_looks_at_once = 16'384;

}  // namespace

FirstFit::FirstFit(const PlanProblem& problem)
    : base_(problem.base), leaves_(std::bit_ceil(problem.loads.size())) {}

Task FirstFit::clear(Pace& pace) {
  return pace.repeat(2 * leaves_, work_of_a_node, [this](std::size_t number) {
    Node& node = number < nodes_.size() ? nodes_[number] : nodes_.emplace_back();
    node.throughout.clear();
    node.ever.clear();
  });
}

Task FirstFit::finish(Pace& pace) {
  return pace.repeat(nodes_.size(), 4 * work_of_a_node,
                     [this](std::size_t /*number*/) { nodes_.pop_back(); });
}

/// Visits the fewest nodes that make up the item's life, and then those above them.
template <class Inner, class Outer>
void FirstFit::for_each_node(const PlanItem& item, Inner inside, Outer above) {
  const std::size_t first = leaves_ + item.begin;
  const std::size_t last = leaves_ + item.end;
  for (std::size_t left = first, right = last; left < right; left /= 2, right /= 2) {
    if (left % 2 == 1) inside(nodes_[left++]);
    if (right % 2 == 1) inside(nodes_[--right]);
  }
  for (unsigned level = 1; (first >> level) != 0; ++level) {
    const bool cuts_left = (first >> level << level) != first;
    const bool cuts_right = (last >> level << level) != last;
    if (cuts_left) above(nodes_[first >> level]);
    if (cuts_right && !(cuts_left && first >> level == last >> level)) above(nodes_[last >> level]);
  }
}

void FirstFit::begin_placing(const PlanItem& item) {
  cursors_.clear();
  const auto look_at = [&](const Ranges& ranges) {
    if (!ranges.empty()) cursors_.push_back({ranges.data(), ranges.data() + ranges.size()});
  };
  for_each_node(
      item, [&](const Node& node) { look_at(node.ever); },
      [&](const Node& node) { look_at(node.throughout); });
  least_offset_ = item.aligned(base_);
}

std::optional<std::size_t> FirstFit::go_on_placing(const PlanItem& item) {
  std::size_t offset = least_offset_;
  std::uint64_t looks = 0;
  for (std::size_t at = 0, unmoved = 0; unmoved < cursors_.size(); ++unmoved) {
    Cursor& cursor = cursors_[at];
    const Taken* const first = cursor.next;
    for (; cursor.next != cursor.end && cursor.next->begin < offset + item.size; ++cursor.next) {
      if (cursor.next->end <= offset) continue;
      offset = item.aligned(cursor.next->end);
      unmoved = 0;
    }
    looks += static_cast<std::uint64_t>(cursor.next - first) + 1;
    if (++at != cursors_.size()) continue;
    at = 0;
    if (looks >= most_looks_at_once) break;
  }
  work_ += looks * work_of_a_look;
  least_offset_ = offset;
  if (looks >= most_looks_at_once) return std::nullopt;
  put_at(item, offset);
  return offset;
}

void FirstFit::put_at(const PlanItem& item, std::size_t offset) {
  const Taken taken{offset, offset + item.size};
  for_each_node(
      item,
      [&](Node& node) {
        add(node.throughout, taken);
        add(node.ever, taken);
      },
      [&](Node& node) { add(node.ever, taken); });
}

void FirstFit::add(Ranges& ranges, Taken taken) {
  const auto first = std::ranges::lower_bound(ranges, taken.begin, {}, &Taken::end);
  auto last = first;
  for (; last != ranges.end() && last->begin <= taken.end; ++last)
    taken = {std::min(taken.begin, last->begin), std::max(taken.end, last->end)};
  work_ +=
      work_of_a_node +
      (last - first != 1 ? static_cast<std::uint64_t>(ranges.end() - last) / ranges_shifted_for_a_unit : 0);
  if (first == last) {
    ranges.insert(first, taken);
  } else {
    *first = taken;
    ranges.erase(first + 1, last);
  }
}

}  // namespace berth::detail
