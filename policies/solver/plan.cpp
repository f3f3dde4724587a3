#include <algorithm>
#include <array>
#include <cmath>
#include <string>

#include <berth/error.hpp>
#include <berth/plan.hpp>

#include "policies/solver/check_plan.hpp"
#include "policies/solver/planner.hpp"

namespace berth {
namespace {

/// The clock and the caller are asked after about this many nanoseconds.
constexpr std::uint64_t work_between_looks = 10'000'000;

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

/// Runs the solver on the caller's terms.
class TimedSearch {
 public:
  TimedSearch(std::span<const PlanBuffer> buffers, detail::FixedOffsets fixed, const PlanOptions& options)
      : buffers_(buffers), options_(options), planner_(pace_, buffers, fixed) {}

  Plan run() && {
    complete(planner_.start());
    const std::function<bool()> goes_on = [this] { return may_go_on(); };
    for (const detail::Task search = planner_.search(options_.capacity, goes_on); !search.is_done();
         pace_.resume()) {
      if (!may_go_on()) pace_.set_limit(0);
    }
    std::vector<std::size_t> offsets;
    complete(planner_.finish(offsets));
    const detail::PlanFacts facts = detail::check_plan(buffers_, offsets);
    if (facts.misplaced || facts.height < planner_.least_height() ||
        facts.peak_live_bytes != planner_.peak_live_bytes())
      throw Error(ErrorCode::policy_failure,
                  "the solver's plan failed its own check; please report this input");
    return {std::move(offsets), facts.height, facts.peak_live_bytes, outcome_at(facts.height)};
  }

 private:
  void complete(const detail::Task& task) {
    while (!task.is_done()) pace_.resume();
  }

  [[nodiscard]] bool may_go_on() {
    const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start_;
    is_ended_ =
        is_ended_ || !(elapsed < options_.time_limit) ||
        (options_.progress && !options_.progress({planner_.height(), planner_.peak_live_bytes(), elapsed}));
    return !is_ended_;
  }

  [[nodiscard]] PlanOutcome outcome_at(std::size_t height) const noexcept {
    const std::size_t capacity = options_.capacity.value_or(unlimited);
    if (height > capacity)
      return planner_.least_height() > capacity ? PlanOutcome::cannot_fit : PlanOutcome::not_found;
    if (height == planner_.least_height()) return PlanOutcome::optimal;
    return options_.capacity ? PlanOutcome::fits : PlanOutcome::best_found;
  }

  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
  std::span<const PlanBuffer> buffers_;
  const PlanOptions& options_;
  detail::Pace pace_{work_between_looks};
  detail::Planner planner_;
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
  return TimedSearch(buffers, fixed, options).run();
}

}  // namespace berth
