#include "policies/solver/planner.hpp"

#include <algorithm>

namespace berth::detail {
namespace {

/// First fit is far better than a sweep, but is quadratic where many buffers are live at once.
constexpr std::uint64_t most_work_of_first_fit = 250'000'000;
constexpr std::uint64_t work_of_a_problem = 2000;

}  // namespace

Task Planner::start() {
  co_await split_into_problems(pace_, buffers_, fixed_, split_);
  least_ = height_ = split_.bottom_height;
  const std::uint64_t limit = pace_.limit();
  pace_.set_limit(std::min(limit, pace_.spent() + most_work_of_first_fit));
  tallest_first_.reserve(split_.problems.size());
  for (const PlanProblem& problem : split_.problems) {
    Improver& improver = improvers_.emplace_back(pace_, problem);
    co_await improver.start();
    tallest_first_.push_back(&improver);
    std::ranges::push_heap(tallest_first_, is_lower);
    least_ = std::max(least_, problem.lower_bound);
    height_ = std::max(height_, improver.height());
    co_await pace_.spend(work_of_a_problem);
  }
  pace_.set_limit(limit);
}

Task Planner::search(std::optional<std::size_t> capacity, const std::function<bool()>& goes_on) {
  while (!tallest_first_.empty()) {
    Improver& tallest = *tallest_first_.front();
    height_ = std::max(split_.bottom_height, tallest.height());
    const std::size_t goal = capacity.value_or(least_);
    if (height_ <= goal || least_ > goal || tallest.is_spent() || pace_.is_spent() || !goes_on()) break;
    std::ranges::pop_heap(tallest_first_, is_lower);
    co_await tallest.step(goal, !capacity, goes_on);
    std::ranges::push_heap(tallest_first_, is_lower);
    least_ = std::max(least_, tallest.least_height());
  }
}

Task Planner::finish(std::vector<std::size_t>& offsets) {
  for (; !improvers_.empty(); improvers_.pop_back(), split_.problems.pop_back()) {
    co_await improvers_.back().finish(split_.offsets);
    co_await pace_.spend(work_of_a_problem);
  }
  offsets = std::move(split_.offsets);
}

}  // namespace berth::detail
