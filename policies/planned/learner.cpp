#include "policies/planned/learner.hpp"

#include <algorithm>
#include <cassert>
#include <cmath>
#include <numeric>
#include <span>
#include <tuple>
#include <utility>

#include <berth/plan.hpp>

namespace berth::detail {
namespace {

/// Bounds the memory and the time of learning. It holds several steps of the largest models.
constexpr std::size_t longest_history = 1U << 19U;
/// A look takes a pass over the history, so one is made each time that has grown by this share.
constexpr std::size_t look_share = 64;
/// A pool serves a shorter loop as well as a plan would.
constexpr std::size_t shortest_found_period = 8;
constexpr std::size_t shortest_found_repeat = 64;
/// The search ends after a count of its turns, not a time, so that each run learns the same plan.
constexpr int most_search_turns = 7;
/// Evenly spaced offsets at which a request outside the plan may start.
constexpr std::size_t gap_starts = 2048;

}  // namespace

void Learner::note_request(const Request& request) {
  if (requests_.size() == longest_history) reset();
  if (numbers_.size() <= request.block) numbers_.resize(request.block + 1);
  requests_.push_back({align_up(request.size, alignment_), static_cast<std::uint32_t>(request.alignment), 0});
  numbers_[request.block] = static_cast<std::uint32_t>(requests_.size());
}

void Learner::note_free(BlockId block) noexcept {
  const std::size_t number = block < numbers_.size() ? std::exchange(numbers_[block], 0) : 0;
  if (number != 0) requests_[number - 1].lifetime = static_cast<std::uint32_t>(requests_.size() + 1 - number);
}

void Learner::note_end_of_step() noexcept {
  const std::size_t length = requests_.size() - std::exchange(last_mark_, requests_.size());
  if (length == 0) return;
  const std::span step = std::span(requests_).last(length);
  const bool repeats =
      2 * length <= requests_.size() &&
      std::equal(step.begin(), step.end(), std::span(requests_).last(2 * length).begin(),
                 [](const Noted& one, const Noted& other) { return one.size == other.size; });
  marked_ = repeats ? Repeat{length, std::max(marked_.run, length) + length} : Repeat{};
  if (repeats)
    next_look_ = 0;
  else
    ++changed_steps_;
}

std::optional<Lesson> Learner::learn(std::size_t least_run) {
  if (core_ == nullptr) return look_for_lesson(least_run);
  std::optional<Lesson> lesson;
  core_->run_slow_work([&] { lesson = look_for_lesson(least_run); });
  return lesson;
}

std::optional<Lesson> Learner::look_for_lesson(std::size_t least_run) {
  next_look_ = requests_.size() + requests_.size() / look_share + 1;
  // A step that no plan serves well must not be planned over and over.
  if (requests_.size() < planned_at_ + planned_at_ / 4) return std::nullopt;
  const bool is_marked = last_mark_ == requests_.size() && marked_.period != 0;
  const auto [period, run] = is_marked ? marked_ : found_repeat();
  if (period == 0 || run < least_run) return std::nullopt;
  const std::vector<std::size_t> lifetimes = lifetimes_in(period);
  // Blocks that pile up, such as a model's weights, are no step.
  if (2 * static_cast<std::size_t>(std::count(lifetimes.begin(), lifetimes.end(), 0)) > period)
    return std::nullopt;
  const std::vector<std::size_t> crossing = bytes_living_on(lifetimes);
  const auto [fewest, most] = std::minmax_element(crossing.begin(), crossing.end());
  // In the middle of a step the pool is full, and the arena would stand beside all of it.
  if (!is_marked && crossing.front() - *fewest > (*most - *fewest) / 2) return std::nullopt;
  planned_at_ = requests_.size();
  return Lesson{plan_for(lifetimes, static_cast<std::size_t>(fewest - crossing.begin())), run};
}

/// A model's layers repeat too. A step is told from them by having made up a large part of all that has
/// happened.
Learner::Repeat Learner::found_repeat() const {
  const std::size_t count = requests_.size();
  const std::size_t least_repeat = std::max(shortest_found_repeat, 2 * count / 5);
  const auto size_at = [&](std::size_t back) { return requests_[count - 1 - back].size; };
  // The Z algorithm, backwards: for each shift, for how long the history agrees with itself.
  std::vector<std::size_t> agreed(count / 2 + 1);
  for (std::size_t shift = 1, box = 0, box_end = 0; shift < agreed.size(); ++shift) {
    std::size_t length = shift < box_end ? std::min(agreed[shift - box], box_end - shift) : 0;
    while (shift + length < count && size_at(length) == size_at(shift + length)) ++length;
    if (length >= shift && shift + length >= least_repeat)
      return shift >= shortest_found_period ? Repeat{shift, shift + length} : Repeat{};
    agreed[shift] = length;
    if (shift + length > box_end) std::tie(box, box_end) = std::pair(shift, shift + length);
  }
  return {};
}

std::vector<std::size_t> Learner::lifetimes_in(std::size_t period) const {
  std::vector<std::size_t> lifetimes;
  for (std::size_t index = requests_.size() - period; index < requests_.size(); ++index) {
    const std::size_t latest = requests_[index].lifetime;
    const std::size_t before = requests_[index - period].lifetime;
    const std::size_t least = latest != 0 ? latest : requests_.size() - index;
    lifetimes.push_back(before == 0 || before > period ? latest : std::max(least, before));
  }
  return lifetimes;
}

std::vector<std::size_t> Learner::bytes_living_on(const std::vector<std::size_t>& lifetimes) const {
  const std::size_t period = lifetimes.size();
  const std::span step = std::span(requests_).last(period);
  std::vector<std::size_t> crossing(2 * period + 1);
  for (std::size_t index = 0; index < period; ++index) {
    if (lifetimes[index] == 0) continue;
    crossing[index + 1] += step[index].size;
    crossing[index + lifetimes[index]] -= step[index].size;
  }
  std::partial_sum(crossing.begin(), crossing.end(), crossing.begin());
  for (std::size_t index = 0; index < period; ++index) crossing[index] += crossing[index + period];
  crossing.resize(period);
  return crossing;
}

/// The step is a circle. Blocks that live across the cut keep their place all round. A block that outlives
/// its successor gets two places, for odd and even steps.
Script Learner::plan_for(const std::vector<std::size_t>& lifetimes, std::size_t cut) const {
  const std::size_t period = lifetimes.size();
  const std::span step = std::span(requests_).last(period);
  std::vector<PlanBuffer> buffers;
  for (std::size_t index = 0; index < period; ++index) {
    const std::size_t born = (index + period - cut) % period;
    const bool lives_on = lifetimes[index] == 0 || born + lifetimes[index] > period;
    buffers.push_back({lives_on ? 0 : born, lives_on ? period : born + lifetimes[index], step[index].size,
                       step[index].alignment});
  }
  for (std::size_t index = 0; index < period; ++index) {
    if (lifetimes[index] == 0) buffers.push_back({0, period, step[index].size, step[index].alignment});
  }
  assert(core_ == nullptr || core_->may_block());
  int turns = 0;
  const Plan plan = make_plan(
      buffers, {.time_limit = std::chrono::duration<double>(INFINITY),
                .progress = [&](const PlanProgress& /*now*/) { return ++turns <= most_search_turns; }});

  std::vector<Script::Line> lines;
  lines.reserve(2 * period);
  for (std::size_t index = 0; index < period; ++index)
    lines.push_back({step[index].size, plan.offsets[index]});
  for (std::size_t index = 0, second = period; index < period && buffers.size() != period; ++index)
    lines.push_back({step[index].size, plan.offsets[lifetimes[index] == 0 ? second++ : index]});
  return {std::move(lines), alignment_, gap_starts};
}

}  // namespace berth::detail
