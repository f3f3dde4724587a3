#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <random>
#include <unordered_set>
#include <vector>

#include "policies/solver/problem.hpp"

namespace berth::detail {

/// Finds a plan within a capacity, or shows that there is none.
///
/// Any plan can be pushed down until each item rests on the ground or on another, so it builds from the
/// bottom up. At the lowest open level it either places an item, or puts it off, to rest on one that is yet
/// to be placed. It turns to the section that has failed most, and backs up as soon as some section cannot
/// hold what is left for it. A wrong early choice can cost much, so it is run many times, each with another
/// order of preference.
class ExactSearch {
 public:
  enum class Result : std::uint8_t { found, impossible, unfinished };

  /// Its time and its memory grow with the square of the items.
  static constexpr std::size_t most_items = 2000;

  ExactSearch(const PlanProblem& problem, std::size_t capacity);

  /// Looks at about `work` items, and asks `goes_on` now and then. What it learns is kept for the next run.
  [[nodiscard]] Result run(std::int64_t work, const std::function<bool()>& goes_on);
  [[nodiscard]] std::size_t capacity() const noexcept { return capacity_; }
  /// By item, once they are found.
  [[nodiscard]] const std::vector<std::size_t>& offsets() const noexcept { return offsets_; }

 private:
  /// An item that is yet to be placed.
  struct Open {
    std::size_t low;     ///< The least offset that it can still have. Above `ground` if it is put off.
    std::size_t ground;  ///< Just above the placed items that it meets.
    std::size_t size;
    std::uint16_t item;
    std::uint16_t begin;
    std::uint16_t end;

    [[nodiscard]] bool is_put_off() const noexcept { return low != ground; }
    [[nodiscard]] bool meets(const Open& other) const noexcept {
      return begin < other.end && other.begin < end;
    }
  };

  /// Open items that no others meet.
  struct Part {
    std::vector<Open> items;  ///< By `begin`.
    std::size_t begin = 0;
    std::size_t end = 0;
  };

  struct Section {
    std::size_t floor = 0;  ///< The least offset of any open item.
    std::size_t load = 0;   ///< Of the open items.
    std::size_t choices = 0;
    double failures = 0;
  };

  void choose_preferences();
  [[nodiscard]] Result solve_each(const std::vector<Open>& items);
  [[nodiscard]] Result solve(Part& part);
  [[nodiscard]] bool has_time_for(const Part& part);
  /// Brings the items' bounds and the sections up to date. Returns false if the part cannot be finished.
  [[nodiscard]] bool deduce(Part& part);
  [[nodiscard]] bool lift_those_put_off(Part& part);
  [[nodiscard]] Open choose(const Part& part);
  [[nodiscard]] std::vector<Open> rest_after(const Part& part, const Open& placed) const;

  const PlanProblem& problem_;
  std::size_t capacity_;
  std::vector<std::size_t> offsets_;
  std::vector<double> preferences_;
  std::vector<Section> sections_;
  std::unordered_set<std::uint64_t> dead_ends_;  ///< Hashes of parts that cannot be finished.
  std::mt19937_64 random_;
  std::int64_t work_left_ = 0;
  std::int64_t work_until_asking_ = 0;
  const std::function<bool()>* goes_on_ = nullptr;
  std::vector<std::pair<std::size_t, Open*>> sorted_;  ///< Only to spare the heap.
};

}  // namespace berth::detail
