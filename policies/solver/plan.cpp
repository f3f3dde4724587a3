#include <algorithm>
#include <array>
#include <cmath>
#include <deque>
#include <string>

#include <berth/error.hpp>
#include <berth/plan.hpp>

#include "policies/solver/check_plan.hpp"
#include "policies/solver/improver.hpp"

namespace berth {
namespace {

using detail::Improver;

void require_sound_buffers(std::span<const PlanBuffer> buffers) {
  constexpr std::size_t most_bytes = 1ULL << 62U;
  if (buffers.size() > INT32_MAX) throw Error(ErrorCode::size_overflow, "there are more than 2^31 buffers");
  std::size_t total = 0;
  for (const PlanBuffer& buffer : buffers) {
    const auto refuse = [&](ErrorCode code, const std::string& fault) {
      throw Error(code, "buffer " + std::to_string(&buffer - buffers.data()) + ": " + fault);
    };
    if (buffer.upper < buffer.lower) {
      refuse(ErrorCode::invalid_argument, "its lifetime is reversed: lower is " +
                                              std::to_string(buffer.lower) + " and upper is " +
                                              std::to_string(buffer.upper));
    }
    if (buffer.alignment == 0) refuse(ErrorCode::bad_alignment, "its alignment is 0, and must be at least 1");
    for (const std::size_t bytes : {buffer.size, buffer.alignment - 1}) {
      if (bytes > most_bytes - total)
        refuse(ErrorCode::size_overflow, "the sizes and alignments overflow 2^62 bytes in all");
      total += bytes;
    }
  }
}

class Planner {
 public:
  Planner(std::span<const PlanBuffer> buffers, detail::FixedOffsets fixed, const PlanOptions& options)
      : buffers_(buffers),
        options_(options),
        offsets_(buffers.size()),
        problems_(detail::split_into_problems(buffers, fixed, offsets_)),
        peak_(detail::check_plan(buffers, offsets_).peak_live_bytes),
        least_(peak_),
        height_(peak_) {
    for (const detail::PlanProblem& problem : problems_) {
      tallest_first_.push_back(&improvers_.emplace_back(problem));
      least_ = std::max(least_, problem.lower_bound);
    }
    std::make_heap(tallest_first_.begin(), tallest_first_.end(), is_lower);
  }

  Plan run() && {
    search();
    for (const Improver& improver : improvers_) improver.write_offsets(offsets_);
    const detail::PlanFacts facts = detail::check_plan(buffers_, offsets_);
    if (facts.misplaced || facts.height < least_)
      throw Error(ErrorCode::policy_failure,
                  "the solver's plan failed its own check; please report this input");
    return {std::move(offsets_), facts.height, peak_, outcome_at(facts.height)};
  }

 private:
  static bool is_lower(const Improver* one, const Improver* other) noexcept {
    return one->height() < other->height();
  }

  void search() {
    const std::function<bool()> goes_on = [this] { return may_go_on(); };
    while (!tallest_first_.empty()) {
      Improver& tallest = *tallest_first_.front();
      height_ = std::max(peak_, tallest.height());
      const std::size_t goal = options_.capacity.value_or(least_);
      if (height_ <= goal || least_ > goal || tallest.is_spent() || !may_go_on()) return;
      std::pop_heap(tallest_first_.begin(), tallest_first_.end(), is_lower);
      tallest.step(goal, !options_.capacity, goes_on);
      std::push_heap(tallest_first_.begin(), tallest_first_.end(), is_lower);
      least_ = std::max(least_, tallest.least_height());
    }
  }

  [[nodiscard]] bool may_go_on() {
    const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start_;
    is_ended_ = is_ended_ || !(elapsed < options_.time_limit) ||
                (options_.progress && !options_.progress({height_, peak_, elapsed}));
    return !is_ended_;
  }

  [[nodiscard]] PlanOutcome outcome_at(std::size_t height) const noexcept {
    const std::size_t capacity = options_.capacity.value_or(unlimited);
    if (height > capacity) return least_ > capacity ? PlanOutcome::cannot_fit : PlanOutcome::not_found;
    if (height == least_) return PlanOutcome::optimal;
    return options_.capacity ? PlanOutcome::fits : PlanOutcome::best_found;
  }

  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
  std::span<const PlanBuffer> buffers_;
  const PlanOptions& options_;
  std::vector<std::size_t> offsets_;
  std::vector<detail::PlanProblem> problems_;
  std::deque<Improver> improvers_;
  std::vector<Improver*> tallest_first_;  ///< A heap. Only the tallest problem is worth any work.
  std::size_t peak_;
  std::size_t least_;  ///< No plan is lower.
  std::size_t height_;
  bool is_ended_ = false;
};

}  // namespace

std::string_view to_string(PlanOutcome outcome) noexcept {
  constexpr std::array<std::string_view, 5> names{"optimal", "fits", "best_found", "not_found", "cannot_fit"};
  const auto number = static_cast<std::size_t>(outcome);
  return number < names.size() ? names[number] : "unknown";
}

Plan make_plan(std::span<const PlanBuffer> buffers, const PlanOptions& options) {
  return detail::make_plan_around(buffers, {}, options);
}

Plan detail::make_plan_around(std::span<const PlanBuffer> buffers, FixedOffsets fixed,
                              const PlanOptions& options) {
  require_sound_buffers(buffers);
  if (std::isnan(options.time_limit.count()))
    throw Error(ErrorCode::invalid_argument, "the time limit is not a number");
  return Planner(buffers, fixed, options).run();
}

}  // namespace berth
