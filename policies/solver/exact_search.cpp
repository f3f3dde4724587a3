#include "policies/solver/exact_search.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <span>

#include <berth/size.hpp>

namespace berth::detail {
namespace {

constexpr std::int64_t work_between_asking = 1 << 15;
constexpr std::size_t most_dead_ends = 1U << 20U;
/// The share of a section's failures that the next run remembers.
constexpr double memory_of_failures = 0.1;
/// Preferences are logarithms, so items within about 30% of each other may change places.
constexpr double preference_noise = 0.3;

std::uint64_t scrambled(std::uint64_t value) noexcept {
  for (int round = 0; round < 2; ++round) value = (value ^ value >> 32U) * 0xd6e8'feb8'6659'fd93;
  return value ^ value >> 32U;
}

}  // namespace

ExactSearch::ExactSearch(const PlanProblem& problem, std::size_t capacity)
    : problem_(problem),
      capacity_(capacity),
      offsets_(problem.items.size()),
      preferences_(problem.items.size()),
      sections_(problem.loads.size()),
      random_(problem.items.size()) {}

ExactSearch::Result ExactSearch::run(std::int64_t work, const std::function<bool()>& goes_on) {
  work_left_ = work;
  goes_on_ = &goes_on;
  choose_preferences();
  for (Section& section : sections_) section.failures *= memory_of_failures;
  if (dead_ends_.size() > most_dead_ends) dead_ends_.clear();
  std::vector<Open> all;
  for (const PlanItem& item : problem_.items) {
    const std::size_t ground = item.aligned(problem_.base);
    all.push_back({ground, ground, item.size, static_cast<std::uint16_t>(all.size()),
                   static_cast<std::uint16_t>(item.begin), static_cast<std::uint16_t>(item.end)});
  }
  return solve_each(all);
}

void ExactSearch::choose_preferences() {
  struct Weights {
    double length;
    double size;
    double crowding;
  };
  constexpr std::array<Weights, 4> tastes{{{1, 0.05, 0}, {1, 1, 0}, {0.05, 1, 0}, {1, 1, 1000}}};
  const Weights weights = tastes.at(random_() % tastes.size());
  for (std::size_t index = 0; index < preferences_.size(); ++index) {
    const PlanItem& item = problem_.items[index];
    const std::span loads = std::span(problem_.loads).subspan(item.begin, item.end - item.begin);
    const auto busiest = static_cast<double>(*std::max_element(loads.begin(), loads.end()));
    preferences_[index] = weights.length * std::log(static_cast<double>(loads.size())) +
                          weights.size * std::log(static_cast<double>(item.size)) +
                          weights.crowding * busiest / static_cast<double>(capacity_) +
                          preference_noise * static_cast<double>(random_() % 1024) / 1024;
  }
}

// NOLINTNEXTLINE(misc-no-recursion): each level has an item less.
ExactSearch::Result ExactSearch::solve_each(const std::vector<Open>& items) {
  std::vector<Part> parts;
  for (const Open& open : items) {
    if (parts.empty() || open.begin >= parts.back().end) parts.push_back({{}, open.begin});
    parts.back().items.push_back(open);
    parts.back().end = std::max<std::size_t>(parts.back().end, open.end);
  }
  if (parts.size() > 1) {
    if (!std::all_of(parts.begin(), parts.end(), [&](Part& part) { return deduce(part); }))
      return Result::impossible;
    // The likeliest to fail goes first, since its failure makes the others' work needless.
    const auto trouble = [&](const Part& part) {
      double most = 0;
      for (std::size_t at = part.begin; at < part.end; ++at) most = std::max(most, sections_[at].failures);
      return most;
    };
    std::ranges::stable_sort(parts, std::greater(), trouble);
  }
  for (Part& part : parts) {
    if (const Result result = solve(part); result != Result::found) return result;
  }
  return Result::found;
}

// NOLINTNEXTLINE(misc-no-recursion): see solve_each.
ExactSearch::Result ExactSearch::solve(Part& part) {
  std::uint64_t hash = 0;
  for (const Open& open : part.items)
    hash += scrambled(scrambled(scrambled(open.item + 1U) + open.low) + open.ground);
  if (dead_ends_.contains(hash)) return Result::impossible;
  if (!deduce(part)) return Result::impossible;
  do {
    if (!has_time_for(part)) return Result::unfinished;
    const Open chosen = choose(part);
    const Result result = solve_each(rest_after(part, chosen));
    if (result == Result::found) offsets_[chosen.item] = chosen.low;
    if (result != Result::impossible) return result;
    // An item just like it would fail here as well.
    for (Open& open : part.items) {
      const bool is_twin = open.begin == chosen.begin && open.end == chosen.end && open.size == chosen.size &&
                           problem_.items[open.item].alignment == problem_.items[chosen.item].alignment;
      if (is_twin && open.low == chosen.low) ++open.low;
    }
  } while (deduce(part));
  dead_ends_.insert(hash);
  return Result::impossible;
}

bool ExactSearch::has_time_for(const Part& part) {
  work_left_ -= std::ssize(part.items);
  work_until_asking_ -= std::ssize(part.items);
  if (work_until_asking_ < 0) {
    work_until_asking_ = work_between_asking;
    if (!(*goes_on_)()) work_left_ = -1;
  }
  return work_left_ >= 0;
}

bool ExactSearch::deduce(Part& part) {
  if (!lift_those_put_off(part)) return false;
  // From the top down: above any level, a section must hold all the items that cannot go below it.
  sorted_.clear();
  for (Open& open : part.items) sorted_.emplace_back(unlimited - open.low, &open);
  std::sort(sorted_.begin(), sorted_.end());
  for (std::size_t at = part.begin; at < part.end; ++at) sections_[at].load = 0;
  for (const auto& entry : sorted_) {
    const Open open = *entry.second;
    const std::span life = std::span(sections_).subspan(open.begin, open.end - open.begin);
    std::size_t most = 0;
    for (Section& section : life) {
      most = std::max(most, section.load += open.size);
      section.floor = open.low;
    }
    if (open.low + most <= capacity_) continue;
    for (Section& section : life) section.failures += open.low + section.load > capacity_ ? 1 : 0;
    return false;
  }
  // An item that was put off, and fits below all that is to come, might as well have been placed.
  return std::none_of(part.items.begin(), part.items.end(), [&](const Open& open) {
    return open.is_put_off() &&
           std::all_of(sections_.begin() + open.begin, sections_.begin() + open.end,
                       [&](const Section& section) { return open.ground + open.size <= section.floor; });
  });
}

/// Each must rest on an open item, which may itself be put off. So they are settled lowest first.
bool ExactSearch::lift_those_put_off(Part& part) {
  sorted_.clear();
  for (Open& open : part.items) {
    if (!open.is_put_off()) continue;
    std::size_t lowest_top = unlimited;
    for (auto other = part.items.begin(); other != part.items.end() && other->begin < open.end; ++other) {
      if (!other->is_put_off() && other->end > open.begin)
        lowest_top = std::min(lowest_top, other->low + other->size);
    }
    sorted_.emplace_back(std::max(lowest_top, open.low), &open);
  }
  while (!sorted_.empty()) {
    std::iter_swap(std::min_element(sorted_.begin(), sorted_.end()), sorted_.end() - 1);
    const auto [low, settled] = sorted_.back();
    sorted_.pop_back();
    if (low > capacity_) return false;
    settled->low = problem_.items[settled->item].aligned(low);
    for (auto& [bound, open] : sorted_) {
      if (open->meets(*settled)) bound = std::min(bound, std::max(open->low, settled->low + settled->size));
    }
  }
  return true;
}

ExactSearch::Open ExactSearch::choose(const Part& part) {
  std::size_t level = unlimited;
  for (const Open& open : part.items) level = std::min(level, open.low);
  for (std::size_t at = part.begin; at < part.end; ++at) sections_[at].choices = 0;
  for (const Open& open : part.items) {
    if (open.low != level) continue;
    for (std::size_t at = open.begin; at < open.end; ++at) ++sections_[at].choices;
  }
  std::pair<double, std::size_t> tightest{INFINITY, 0};
  for (std::size_t at = part.begin; at < part.end; ++at) {
    const Section& section = sections_[at];
    if (section.choices == 0) continue;
    // To leave the level empty is one more choice, where there is room to spare.
    const auto spare = static_cast<double>(capacity_ - level - section.load) / static_cast<double>(capacity_);
    const double choices = static_cast<double>(section.choices) + (spare > 0 ? 1 + spare : 0);
    tightest = std::min(tightest, {choices / (1 + section.failures), at});
  }
  const auto merit = [&](const Open& open) {
    const bool is_a_choice = open.low == level && open.begin <= tightest.second && tightest.second < open.end;
    return std::pair(is_a_choice, preferences_[open.item]);
  };
  return *std::ranges::max_element(part.items, {}, merit);
}

std::vector<ExactSearch::Open> ExactSearch::rest_after(const Part& part, const Open& placed) const {
  std::vector<Open> rest;
  rest.reserve(part.items.size());
  for (Open open : part.items) {
    if (open.item == placed.item) continue;
    if (open.meets(placed)) {
      open.ground = std::max(open.ground, problem_.items[open.item].aligned(placed.low + placed.size));
      open.low = std::max(open.low, open.ground);
    }
    rest.push_back(open);
  }
  return rest;
}

}  // namespace berth::detail
