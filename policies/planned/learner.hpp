#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>

#include <berth/placement.hpp>

#include "core/internal/core_source.hpp"
#include "policies/planned/study.hpp"

namespace berth::detail {

struct Lesson {
  Script script;
  std::size_t run;  ///< For how many requests its step has repeated without a break.
};

/// Notes a program's requests, and makes a plan once they have repeated. It does a slice of that work for
/// each request. A member that throws `std::bad_alloc` leaves it fit only to be reset.
class Learner {
 public:
  explicit Learner(SegmentSource& source) noexcept
      : core_(CoreSource::of(source)), alignment_(source.alignment()) {}

  void note_request(const Request& request);
  void note_free(BlockId block) noexcept;
  void note_end_of_step() noexcept;
  /// Whether `start_study` is worth its time, which grows with the history.
  [[nodiscard]] bool is_due() const noexcept { return study_ == nullptr && requests_.size() >= next_look_; }
  /// Looks for a step that has repeated for `least_run` requests.
  void start_study(std::size_t least_run);
  [[nodiscard]] bool is_studying() const noexcept { return study_ != nullptr; }
  /// Goes on with that. It returns a plan once that is ready, and its first line is for the next request.
  [[nodiscard]] std::optional<Lesson> study();
  /// Whether marked steps have differed more often than a program's start explains.
  [[nodiscard]] bool has_seen_shapes_vary() const noexcept { return changed_steps_ > 3; }

  [[nodiscard]] std::size_t history() const noexcept { return requests_.size(); }
  /// Forgets all. Its memory goes a little at a time, through `shed`.
  void reset() noexcept;
  void shed() noexcept { static_cast<void>(requests_.shed() || numbers_.shed()); }

 private:
  /// Runs work off the allocator's spin lock.
  void as_slow_work(const std::function<void()>& work) const {
    core_ != nullptr ? core_->run_slow_work(work) : work();
  }
  /// Whether the step has gone on repeating since the study began, as far as it has looked.
  [[nodiscard]] bool still_repeats() noexcept;

  CoreSource* core_;  ///< It may be null.
  std::size_t alignment_;
  History requests_;
  ChunkedList<std::uint32_t, 1024> numbers_;  ///< By block: one more than its index in `requests_`, or 0.
  std::size_t last_mark_ = 0;
  Repeat marked_;  ///< As of the last mark.
  std::size_t changed_steps_ = 0;
  std::size_t next_look_ = 0;
  std::size_t planned_at_ = 0;
  std::unique_ptr<Study> study_;
  std::size_t studied_at_ = 0;  ///< The length of the history at the last slice.
  std::size_t checked_ = 0;     ///< Up to here it has repeated.
};

}  // namespace berth::detail
