#include "policies/planned/study.hpp"

#include <algorithm>
#include <tuple>

#include "policies/solver/planner.hpp"

namespace berth::detail {
namespace {

/// A tenth of a millisecond, or a few where the tables have outgrown the cache.
constexpr std::uint64_t work_in_a_slice = 100'000;
/// A pool serves a shorter loop as well as a plan would.
constexpr std::size_t shortest_found_period = 8;
constexpr std::size_t shortest_found_repeat = 64;
/// The search ends after a count of its turns or of its work, not a time, so that each run learns the same
/// plan.
constexpr int most_search_turns = 7;
constexpr std::uint64_t most_work_for_a_request = 50'000;
/// Evenly spaced offsets at which a request outside the plan may start.
constexpr std::size_t gap_starts = 2048;

}  // namespace

Study::Study(const History& history, std::size_t alignment, Repeat marked, std::size_t least_run)
    : history_(history),
      count_(history.size()),
      alignment_(alignment),
      repeat_(marked),
      is_marked_(marked.period != 0),
      pace_(work_in_a_slice),
      task_(run(least_run)) {}

Task Study::run(std::size_t least_run) {
  if (!is_marked_) co_await find_repeat();
  if (repeat_.period == 0 || repeat_.run < least_run) co_return;
  co_await find_lifetimes();
  // Blocks that pile up, such as a model's weights, are no step.
  if (2 * lasting_ > repeat_.period) co_return;
  std::optional<std::size_t> cut;
  co_await find_cut(cut);
  if (cut && !is_given_up_) co_await plan(*cut);
}

/// A model's layers repeat too. A step is told from them by having made up a large part of all that has
/// happened.
Task Study::find_repeat() {
  constexpr std::size_t batch = 1024;
  const std::size_t least_repeat = std::max(shortest_found_repeat, 2 * count_ / 5);
  // The Z algorithm, backwards: for each shift, for how long the history agrees with itself.
  std::vector<std::uint32_t> agreed;
  agreed.reserve(count_ / 2 + 1);
  agreed.push_back(0);
  std::size_t box = 0;
  std::size_t box_end = 0;
  std::size_t length = 0;
  // Compares some more, and returns whether the search is over.
  const auto go_on = [&] {
    for (std::size_t left = batch; left != 0; --left) {
      const std::size_t shift = agreed.size();
      if (shift > count_ / 2) return true;
      if (shift + length < count_ &&
          history_[count_ - 1 - length].size() == history_[count_ - 1 - shift - length].size()) {
        ++length;
        continue;
      }
      if (length >= shift && shift + length >= least_repeat) {
        if (shift >= shortest_found_period) repeat_ = {shift, shift + length};
        return true;
      }
      agreed.push_back(static_cast<std::uint32_t>(length));
      if (shift + length > box_end) std::tie(box, box_end) = std::pair(shift, shift + length);
      length = shift + 1 < box_end ? std::min<std::size_t>(agreed[shift + 1 - box], box_end - shift - 1) : 0;
    }
    return false;
  };
  while (!go_on()) co_await pace_.spend(4 * batch);
}

Task Study::find_lifetimes() {
  const std::size_t period = repeat_.period;
  return pace_.fill(lifetimes_, period, 8, [this, period](std::size_t index) {
    const std::size_t latest = in_step(index).lifetime() <= period ? in_step(index).lifetime() : 0;
    const std::size_t before = history_[count_ - 2 * period + index].lifetime();
    const std::size_t least = latest != 0 ? latest : period - index;
    const std::size_t lifetime = before == 0 || before > period ? latest : std::max(least, before);
    lasting_ += lifetime == 0 ? 1 : 0;
    return lifetime;
  });
}

Task Study::find_cut(std::optional<std::size_t>& cut) {
  const std::size_t period = repeat_.period;
  std::vector<std::size_t> crossing;
  co_await pace_.fill(crossing, 2 * period + 1);
  co_await pace_.repeat(period, 10, [&](std::size_t index) {
    if (lifetimes_[index] == 0) return;
    crossing[index + 1] += in_step(index).size();
    crossing[index + lifetimes_[index]] -= in_step(index).size();
  });
  co_await pace_.repeat(2 * period, 2, [&](std::size_t index) { crossing[index + 1] += crossing[index]; });
  std::size_t fewest = 0;
  std::size_t most = 0;
  co_await pace_.repeat(period, 4, [&](std::size_t index) {
    most = std::max(most, crossing[index] += crossing[index + period]);
    if (crossing[index] < crossing[fewest]) fewest = index;
  });
  // In the middle of a step the pool is full, and the arena would stand beside all of it.
  if (is_marked_ || crossing.front() - crossing[fewest] <= (most - crossing[fewest]) / 2) cut = fewest;
}

/// The step is a circle. Blocks that live across the cut keep their place all round. A block that outlives
/// its successor gets two places, for odd and even steps.
Task Study::plan(std::size_t cut) {
  const std::size_t period = repeat_.period;
  has_solved_ = true;
  std::vector<PlanBuffer> buffers;
  buffers.reserve(period + lasting_);
  co_await pace_.repeat(period, 40, [&](std::size_t index) {
    const std::size_t born = (index + period - cut) % period;
    const bool lives_on = lifetimes_[index] == 0 || born + lifetimes_[index] > period;
    buffers.push_back({lives_on ? 0 : born, lives_on ? period : born + lifetimes_[index],
                       in_step(index).size(), in_step(index).alignment()});
  });
  co_await pace_.repeat(period, 20, [&](std::size_t index) {
    if (lifetimes_[index] == 0) buffers.push_back(buffers[index]);
  });

  pace_.set_limit(std::min(pace_.limit(), pace_.spent() + most_work_for_a_request * period));
  int turns = 0;
  const std::function<bool()> goes_on = [&] { return ++turns <= most_search_turns; };
  std::vector<std::size_t> offsets;
  Planner planner(pace_, buffers, {});
  co_await planner.start();
  co_await planner.search(std::nullopt, goes_on);
  co_await planner.finish(offsets);

  std::vector<Script::Line> lines;
  std::size_t second = period;
  co_await pace_.fill(lines, lasting_ != 0 ? 2 * period : period, 8, [&](std::size_t line) {
    const std::size_t index = line % period;
    return Script::Line{buffers[index].size,
                        offsets[line >= period && lifetimes_[index] == 0 ? second++ : index]};
  });
  Script script(alignment_);
  co_await script.build(pace_, std::move(lines), gap_starts);
  if (!is_given_up_) script_.emplace(std::move(script));
}

}  // namespace berth::detail
