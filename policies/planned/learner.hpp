#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include <berth/placement.hpp>

#include "policies/planned/script.hpp"

namespace berth::detail {

/// Notes a program's requests, and makes a plan once they have repeated. A member that throws
/// `std::bad_alloc` leaves it fit only to be reset.
class Learner {
 public:
  explicit Learner(std::size_t alignment) noexcept : alignment_(alignment) {}

  void note_request(const Request& request);
  void note_free(BlockId block) noexcept;
  void note_end_of_step() noexcept;
  /// Whether `learn` is worth its time, which grows with the history.
  [[nodiscard]] bool is_due() const noexcept { return requests_.size() >= next_look_; }
  /// A plan whose first line is for the next request, or none.
  [[nodiscard]] std::optional<Script> learn();

  [[nodiscard]] std::size_t history() const noexcept { return requests_.size(); }
  void reset() noexcept { *this = Learner(alignment_); }

 private:
  struct Noted {
    std::size_t size;
    std::uint32_t alignment;
    std::uint32_t lifetime;  ///< In requests, with its own. 0 while it lives.
  };

  /// These give the length of the step that the history ends with twice or more, or 0.
  [[nodiscard]] std::size_t marked_period() const noexcept;
  [[nodiscard]] std::size_t found_period() const;
  /// For each request of the step. 0 for a block that outlives the next step's like.
  [[nodiscard]] std::vector<std::size_t> lifetimes_in(std::size_t period) const;
  [[nodiscard]] Script plan_for(const std::vector<std::size_t>& lifetimes) const;

  std::size_t alignment_;
  std::vector<Noted> requests_;
  std::vector<std::uint32_t> numbers_;  ///< By block: one more than its index in `requests_`, or 0.
  std::size_t last_mark_ = 0;
  std::size_t marked_length_ = 0;
  std::size_t next_look_ = 0;
  std::size_t planned_at_ = 0;
};

}  // namespace berth::detail
