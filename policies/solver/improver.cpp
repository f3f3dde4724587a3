#include "policies/solver/improver.hpp"

#include <algorithm>
#include <bit>
#include <numeric>
#include <utility>

#include "policies/solver/sweep.hpp"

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

Improver::Improver(Pace& pace, const PlanProblem& problem)
    : pace_(pace), problem_(problem), reordering_(pace, problem), least_height_(problem.lower_bound) {}

Task Improver::start() {
  if (!pace_.is_spent()) co_await reordering_.pass(least_height_);
  std::vector<std::size_t> swept;
  if (reordering_.height() == unlimited) co_await plan_by_sweep(pace_, problem_, swept);
  const std::vector<std::size_t>& first = swept.empty() ? reordering_.offsets() : swept;
  co_await offer(first);
}

Task Improver::step(std::size_t goal, bool aims_higher_too, const std::function<bool()>& goes_on) {
  if (--passes_due_ > 0 || problem_.items.size() > ExactSearch::most_items || !problem_.fixed.empty()) {
    co_await reordering_.pass(goal);
    if (reordering_.height() < height_) co_await offer(reordering_.offsets());
    co_return;
  }
  if (grain_ == 0) grain_ = grain_of(problem_);
  const std::size_t lowest = goal / grain_;
  const std::size_t highest = height_ / grain_ - 1;
  const std::array targets{lowest, (lowest + highest) / 2, highest};
  // The goal has every other turn.
  const std::size_t which = aims_higher_too && ++turns_ % 2 == 0 ? 1 + turns_ / 2 % 2 : 0;
  co_await search_exactly(attempts_.at(which), targets.at(which) * grain_, goes_on);
}

bool Improver::is_spent() const noexcept {
  return !problem_.fixed.empty() && -passes_due_ > most_passes_for_each_item * std::ssize(problem_.items);
}

Task Improver::search_exactly(Attempt& attempt, std::size_t capacity, const std::function<bool()>& goes_on) {
  if (attempt.search == nullptr || attempt.search->capacity() != capacity)
    attempt = {std::make_unique<ExactSearch>(problem_, capacity)};
  // The shortest run is about one descent, in which the open items get fewer.
  const std::int64_t looks = run_length(++attempt.runs) * std::ssize(problem_.items);
  const ExactSearch::Result result =
      attempt.search->run(looks * (std::ssize(problem_.items) + 1) / 2, goes_on);
  if (result == ExactSearch::Result::found) co_await offer(attempt.search->offsets());
  if (result == ExactSearch::Result::impossible) least_height_ = std::max(least_height_, capacity + grain_);
  passes_due_ = result == ExactSearch::Result::unfinished ? 1 + looks / looks_per_pass : 0;
}

Task Improver::offer(const std::vector<std::size_t>& offsets) {
  std::size_t height = 0;
  co_await pace_.repeat(offsets.size(), 4, [&](std::size_t item) {
    height = std::max(height, offsets[item] + problem_.items[item].size);
  });
  if (height >= height_) co_return;
  offsets_.clear();
  co_await pace_.fill(offsets_, offsets.size(), 0, [&](std::size_t item) { return offsets[item]; });
  height_ = height;
}

Task Improver::finish(std::span<std::size_t> offsets) {
  co_await pace_.repeat(offsets_.size(), 8,
                        [&](std::size_t item) { offsets[problem_.items[item].buffer] = offsets_[item]; });
  co_await reordering_.finish();
}

}  // namespace berth::detail
