#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include <berth/placement.hpp>

#include "core/internal/core_source.hpp"
#include "policies/planned/script.hpp"

namespace berth::detail {

struct Lesson {
  Script script;
  std::size_t run;  ///< For how many requests its step has repeated without a break.
};

/// Notes a program's requests, and makes a plan once they have repeated. A member that throws
/// `std::bad_alloc` leaves it fit only to be reset.
class Learner {
 public:
  explicit Learner(SegmentSource& source) noexcept : Learner(CoreSource::of(source), source.alignment()) {}

  void note_request(const Request& request);
  void note_free(BlockId block) noexcept;
  void note_end_of_step() noexcept;
  /// Whether `learn` is worth its time, which grows with the history.
  [[nodiscard]] bool is_due() const noexcept { return requests_.size() >= next_look_; }
  /// A plan whose first line is for the next request, if a step has repeated for `least_run` requests.
  [[nodiscard]] std::optional<Lesson> learn(std::size_t least_run);
  /// Whether marked steps have differed more often than a program's start explains.
  [[nodiscard]] bool has_seen_shapes_vary() const noexcept { return changed_steps_ > 3; }

  [[nodiscard]] std::size_t history() const noexcept { return requests_.size(); }
  void reset() noexcept { *this = Learner(core_, alignment_); }

 private:
  struct Noted {
    std::size_t size;
    std::uint32_t alignment;
    std::uint32_t lifetime;  ///< In requests, with its own. 0 while it lives.
  };

  /// The step that the history ends with twice or more. Both are 0 if there is none.
  struct Repeat {
    std::size_t period = 0;
    std::size_t run = 0;
  };

  Learner(CoreSource* core, std::size_t alignment) noexcept : core_(core), alignment_(alignment) {}

  [[nodiscard]] std::optional<Lesson> look_for_lesson(std::size_t least_run);
  [[nodiscard]] Repeat found_repeat() const;
  /// For each request of the step. 0 for a block that outlives the next step's like.
  [[nodiscard]] std::vector<std::size_t> lifetimes_in(std::size_t period) const;
  /// Just before each request of the step.
  [[nodiscard]] std::vector<std::size_t> bytes_living_on(const std::vector<std::size_t>& lifetimes) const;
  [[nodiscard]] Script plan_for(const std::vector<std::size_t>& lifetimes, std::size_t cut) const;

  CoreSource* core_;  ///< Takes the search off the spin lock. It may be null.
  std::size_t alignment_;
  std::vector<Noted> requests_;
  std::vector<std::uint32_t> numbers_;  ///< By block: one more than its index in `requests_`, or 0.
  std::size_t last_mark_ = 0;
  Repeat marked_;  ///< As of the last mark.
  std::size_t changed_steps_ = 0;
  std::size_t next_look_ = 0;
  std::size_t planned_at_ = 0;
};

}  // namespace berth::detail
