#pragma once

#include <array>
#include <functional>
#include <memory>
#include <vector>

#include <berth/size.hpp>

#include "policies/solver/exact_search.hpp"
#include "policies/solver/reordering.hpp"

namespace berth::detail {

/// Keeps the best plan for one problem, and shares the work of bettering it between the two searches.
class Improver {
 public:
  /// Both must outlive this.
  Improver(Pace& pace, const PlanProblem& problem);

  /// Makes a first plan: by first fit or, if the pace is spent before that ends, by a sweep.
  Task start();
  /// Does a little work towards a plan within `goal`, which is from `least_height` up to under `height`.
  /// `aims_higher_too` spends some of it on plans between that and the best so far.
  Task step(std::size_t goal, bool aims_higher_too, const std::function<bool()>& goes_on);

  [[nodiscard]] std::size_t height() const noexcept { return height_; }
  /// No plan is lower than this.
  [[nodiscard]] std::size_t least_height() const noexcept { return least_height_; }
  /// The exact search knows no fixed items, so with those nothing else would end the work.
  [[nodiscard]] bool is_spent() const noexcept;
  /// Writes the plan, by buffer, and gives its memory back.
  Task finish(std::span<std::size_t> offsets);

 private:
  struct Attempt {
    std::unique_ptr<ExactSearch> search;
    std::uint64_t runs = 0;
  };

  Task search_exactly(Attempt& attempt, std::size_t capacity, const std::function<bool()>& goes_on);
  Task offer(const std::vector<std::size_t>& offsets);

  Pace& pace_;
  const PlanProblem& problem_;
  std::size_t grain_ = 0;  ///< Every height is a multiple of it. Only the exact search needs it.
  Reordering reordering_;
  std::array<Attempt, 3> attempts_;
  std::size_t turns_ = 0;
  /// Before the exact search has its next turn. Most real problems yield to one of the first eight.
  std::int64_t passes_due_ = 8;
  std::vector<std::size_t> offsets_;
  std::size_t height_ = unlimited;
  std::size_t least_height_;
};

}  // namespace berth::detail
