#include "policies/solver/improver.hpp"

#include <algorithm>
#include <bit>
#include <numeric>
#include <utility>

namespace berth::detail {
namespace {

/// A pass costs about as much as this many of the exact search's looks at each item.
constexpr std::int64_t looks_per_pass = 40;

/// A small problem has long run out of orders by then.
constexpr std::int64_t most_passes_for_each_item = 5000;

/// 1, 1, 2, 1, 1, 2, 4, ...: Luby's lengths for runs that start afresh, counted from 1.
std::int64_t run_length(std::uint64_t run) noexcept {
  while (!std::has_single_bit(run + 1)) run -= std::bit_floor(run) - 1;
  return static_cast<std::int64_t>((run + 1) / 2);
}

std::size_t grain_of(const PlanProblem& problem) noexcept {
  std::size_t grain = problem.base;
  for (const PlanItem& item : problem.items) grain = std::gcd(grain, item.size);
  for (bool has_shrunk = true; std::exchange(has_shrunk, false);) {
    for (const PlanItem& item : problem.items) {
      if (grain % item.alignment == 0 || item.alignment % grain == 0) continue;
      grain = std::gcd(grain, item.alignment);
      has_shrunk = true;
    }
  }
  return grain;
}

}  // namespace

Improver::Improver(const PlanProblem& problem)
    : problem_(problem), grain_(grain_of(problem)), reordering_(problem), least_height_(problem.lower_bound) {
  offer(reordering_.pass(least_height_));
}

void Improver::step(std::size_t goal, bool aims_higher_too, const std::function<bool()>& goes_on) {
  if (--passes_due_ > 0 || problem_.items.size() > ExactSearch::most_items || !problem_.fixed.empty())
    return offer(reordering_.pass(goal));
  const std::size_t lowest = goal / grain_;
  const std::size_t highest = height_ / grain_ - 1;
  const std::array targets{lowest, (lowest + highest) / 2, highest};
  // The goal has every other turn.
  const std::size_t which = aims_higher_too && ++turns_ % 2 == 0 ? 1 + turns_ / 2 % 2 : 0;
  search_exactly(attempts_.at(which), targets.at(which) * grain_, goes_on);
}

bool Improver::is_spent() const noexcept {
  return !problem_.fixed.empty() && -passes_due_ > most_passes_for_each_item * std::ssize(problem_.items);
}

void Improver::search_exactly(Attempt& attempt, std::size_t capacity, const std::function<bool()>& goes_on) {
  if (attempt.search == nullptr || attempt.search->capacity() != capacity)
    attempt = {std::make_unique<ExactSearch>(problem_, capacity)};
  // The shortest run is about one descent, in which the open items get fewer.
  const std::int64_t looks = run_length(++attempt.runs) * std::ssize(problem_.items);
  const ExactSearch::Result result =
      attempt.search->run(looks * (std::ssize(problem_.items) + 1) / 2, goes_on);
  if (result == ExactSearch::Result::found) offer(attempt.search->offsets());
  if (result == ExactSearch::Result::impossible) least_height_ = std::max(least_height_, capacity + grain_);
  passes_due_ = result == ExactSearch::Result::unfinished ? 1 + looks / looks_per_pass : 0;
}

void Improver::offer(const std::vector<std::size_t>& offsets) {
  std::size_t height = 0;
  for (std::size_t item = 0; item < offsets.size(); ++item)
    height = std::max(height, offsets[item] + problem_.items[item].size);
  if (height >= height_) return;
  offsets_ = offsets;
  height_ = height;
}

void Improver::write_offsets(std::span<std::size_t> offsets) const noexcept {
  for (std::size_t item = 0; item < offsets_.size(); ++item)
    offsets[problem_.items[item].buffer] = offsets_[item];
}

}  // namespace berth::detail
