#pragma once

#include <cstddef>
#include <optional>
#include <vector>

#include "policies/planned/history.hpp"
#include "policies/planned/script.hpp"

namespace berth::detail {

/// The step that a history ends with twice or more. Both are 0 if there is none.
struct Repeat {
  std::size_t period = 0;
  std::size_t run = 0;  ///< For how many requests it has repeated without a break.
};

/// One look for a step in the history so far, and the plan for it, in slices. The history may grow meanwhile.
class Study {
 public:
  /// Does the first slice. `marked` is the step that has just ended, if it was marked and has repeated.
  Study(const History& history, std::size_t alignment, Repeat marked, std::size_t least_run);

  /// Throws `std::bad_alloc`.
  [[nodiscard]] bool is_done() const { return task_.is_done(); }
  void go_on() { pace_.resume(); }
  /// It then ends soon, with no plan.
  void give_up() noexcept {
    pace_.set_limit(0);
    is_given_up_ = true;
  }

  /// How long the history was as it began.
  [[nodiscard]] std::size_t start() const noexcept { return count_; }
  [[nodiscard]] const Repeat& repeat() const noexcept { return repeat_; }
  [[nodiscard]] bool has_solved() const noexcept { return has_solved_; }
  /// Its first line is for the request after `start`.
  [[nodiscard]] std::optional<Script>& script() noexcept { return script_; }

 private:
  Task run(std::size_t least_run);
  Task find_repeat();
  Task find_lifetimes();
  /// Finds where the fewest bytes live on from one request to the next. There is none if this is a bad time.
  Task find_cut(std::optional<std::size_t>& cut);
  Task plan(std::size_t cut);
  [[nodiscard]] const Noted& in_step(std::size_t index) const noexcept {
    return history_[count_ - repeat_.period + index];
  }

  const History& history_;
  std::size_t count_;
  std::size_t alignment_;
  Repeat repeat_;
  bool is_marked_;
  bool has_solved_ = false;
  bool is_given_up_ = false;
  /// For each request of the step. 0 for a block that outlives the next step's like.
  std::vector<std::size_t> lifetimes_;
  std::size_t lasting_ = 0;  ///< How many are 0.
  std::optional<Script> script_;
  Pace pace_;
  Task task_;
};

}  // namespace berth::detail
