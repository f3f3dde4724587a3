#include "bench/replay/fit.hpp"

#include <algorithm>
#include <span>
#include <utility>
#include <vector>

#include "bench/replay/exact_fit.hpp"
#include "bench/replay/on_all_cores.hpp"

namespace berth::bench {
namespace {

constexpr std::size_t steps_per_peak = 400;
constexpr std::size_t largest_capacity = 1ULL << 51U;

class Search {
 public:
  Search(const Trace& trace, const Setup& setup, const FitOptions& options)
      : trace_(trace),
        setup_(setup),
        options_(options),
        ceiling_(std::min(largest_capacity, setup.backend().total_bytes)) {}

  std::optional<std::size_t> estimate(std::optional<std::size_t> enough) {
    // Runs that spill are slow, unless they fail early. So the first that passes will do.
    for (std::size_t steps = steps_for_largest_block(); goes_below_peak() && steps < steps_per_peak;
         steps += 1 + steps / 4) {
      report(0);
      if (attempt(share(steps))) return share(steps);
    }
    std::size_t low = 0;
    std::size_t high = fills_its_holes(setup_.info()) ? 2 : steps_per_peak / 10;
    for (; capacity_at(high) < enough.value_or(unlimited); low = std::exchange(high, 3 * high)) {
      report(0);
      if (attempt(std::min(capacity_at(high), ceiling_))) break;
      if (capacity_at(high) >= ceiling_) return std::nullopt;
    }
    const auto bounded = [&](std::size_t step) {
      return std::min(capacity_at(step), enough.value_or(unlimited));
    };
    while (bounded(high) - bounded(low) > bounded(high) / 50 && high - low > 1) {
      report(0);
      const std::size_t middle = (low + high) / 2;
      bounded(middle) == enough || attempt(capacity_at(middle)) ? high = middle : low = middle;
    }
    return bounded(high);
  }

  std::optional<std::size_t> run() {
    const std::optional<Pass> first = first_pass();
    if (!first) return std::nullopt;
    if (goes_below_peak() && first->step == 0) return least_below_peak();
    // A policy that made room by moving can do so at any larger capacity too.
    if (first->moved) return capacity_at(first->step);

    // One that leaves some of a large capacity unused acts the same at every capacity above what it used.
    const std::size_t ample = capacity_at(first->step + 16 * steps_per_peak);
    const std::optional<Stats> roomy = attempt(ample);
    if (roomy && roomy->peak_reserved_bytes < ample / 2) ceiling_ = roomy->peak_reserved_bytes;

    std::size_t least = first->step;
    for (std::size_t checked = least; checked < least + steps_per_peak && capacity_at(checked) < ceiling_;) {
      const std::size_t from = checked + 1;
      checked = least + steps_per_peak;
      least = std::max(least, after_last_failure(from, checked));
    }
    return capacity_at(least);
  }

 private:
  struct Pass {
    std::size_t step;
    bool moved;
  };

  [[nodiscard]] bool goes_below_peak() const noexcept {
    return setup_.info().spills_blocks() && (!options_.raw || setup_.spills_tensors());
  }

  [[nodiscard]] std::size_t capacity_at(std::size_t step) const noexcept {
    const std::size_t peak = std::max<std::size_t>(setup_.peak_of(trace_), 1);
    const std::size_t part = (peak * (step % steps_per_peak) + steps_per_peak - 1) / steps_per_peak;
    return peak * (1 + step / steps_per_peak) + part;
  }

  [[nodiscard]] std::size_t share(std::size_t steps) const noexcept {
    return (capacity_at(0) * steps + steps_per_peak - 1) / steps_per_peak;
  }

  [[nodiscard]] std::size_t steps_for_largest_block() const {
    std::size_t largest_block = 1;
    // A mapped file need not fit whole.
    for (const Event& event : setup_.spills_tensors() ? std::span<const Event>() : trace_.events)
      largest_block = std::max(largest_block, event.begins_block() ? event.bytes : 0);
    if (trace_.begins_with_lump) largest_block = lump_piece_of(trace_);
    std::size_t steps = 1;
    while (steps < steps_per_peak && share(steps) < largest_block + trace_.set_aside_bytes) ++steps;
    return steps;
  }

  /// For a policy that spills, and so passes in any capacity above one that passes.
  [[nodiscard]] std::size_t least_below_peak() const {
    std::size_t low = steps_for_largest_block();
    // The answer is usually the first step or two that hold the largest block, and runs down there are slow.
    std::size_t high = steps_per_peak;
    for (std::size_t stride = 0; low < high; stride = std::min(2 * stride + 1, steps_per_peak)) {
      report(0);
      const std::size_t middle = low + std::min(stride, (high - low) / 2);
      attempt(share(middle)) ? high = middle : low = middle + 1;
    }
    return share(high);
  }

  /// The run's figures, or none if it did not complete.
  [[nodiscard]] std::optional<Stats> attempt(std::size_t capacity) const {
    const ReplayResult result =
        replay(trace_, setup_.with_capacity(capacity), {.raw = options_.raw, .stop_at_failure = true});
    if (result.succeeded() && options_.on_pass) options_.on_pass(capacity, result);
    return result.succeeded() ? std::optional(result.stats) : std::nullopt;
  }

  /// A step that passes where the one below it fails, by doubling and then halving.
  [[nodiscard]] std::optional<Pass> first_pass() const {
    // A run that is just too small for its bytes is the slowest of all, since it moves the most.
    const std::size_t least = goes_below_peak() ? 0 : rounded_peak_of(trace_, setup_.backend().alignment);
    const auto try_step = [&](std::size_t step) -> std::optional<Pass> {
      if (capacity_at(step) < least) return std::nullopt;
      report(0);
      const std::optional<Stats> stats = attempt(std::min(capacity_at(step), ceiling_));
      return stats ? std::optional(Pass{step, stats->moved_bytes != 0}) : std::nullopt;
    };
    std::size_t low = 0;
    std::optional<Pass> pass;
    for (std::size_t step = 0; !(pass = try_step(step)); step = 2 * step + 1) {
      if (capacity_at(step) >= ceiling_) return std::nullopt;
      low = step + 1;
    }
    while (low < pass->step) {
      const std::size_t middle = low + (pass->step - low) / 2;
      if (const std::optional<Pass> lower = try_step(middle)) {
        pass = lower;
      } else {
        low = middle + 1;
      }
    }
    return pass;
  }

  /// The step after the highest in [first, last] that fails, or 0 if none does.
  [[nodiscard]] std::size_t after_last_failure(std::size_t first, std::size_t last) const {
    while (last >= first && capacity_at(last) > ceiling_) --last;
    const std::size_t count = last + 1 - first;
    std::vector<std::size_t> after_failures(count + 1);
    // From the top down, so that the first failure ends the search.
    on_all_cores({&setup_, 1}, count, [&](std::size_t index, bool is_callers_thread) {
      if (is_callers_thread) report(static_cast<double>(index) / static_cast<double>(count));
      if (!attempt(capacity_at(last - index))) after_failures[index] = last - index + 1;
      return after_failures[index] == 0;
    });
    return std::ranges::max(after_failures);
  }

  void report(double fraction) const {
    if (options_.progress) options_.progress(fraction);
  }

  const Trace& trace_;
  const Setup& setup_;
  const FitOptions& options_;
  std::size_t ceiling_;  ///< No capacity above this needs to be tried.
};

}  // namespace

std::size_t rounded_peak_of(const Trace& trace, std::size_t alignment) {
  std::size_t live = 0;
  std::size_t peak = 0;
  for (const Event& event : trace.events) {
    if (event.op == Event::Op::resize || event.op > Event::Op::mark) return 0;
    if (event.op == Event::Op::allocate) peak = std::max(peak, live += align_up(event.bytes, alignment));
    if (event.op == Event::Op::free) live -= align_up(event.bytes, alignment);
  }
  return peak;
}

std::optional<std::size_t> least_capacity(const Trace& trace, const Setup& setup, const FitOptions& options) {
  if (is_for_firmware(setup.info())) return exact_least_capacity(trace, setup.without_recording(), options);
  const std::optional<std::size_t> least = Search(trace, setup.without_recording(), options).run();
  return least ? std::optional(std::min(*least, setup.backend().total_bytes)) : least;
}

std::optional<std::size_t> estimated_least_capacity(const Trace& trace, const Setup& setup,
                                                    std::optional<std::size_t> enough,
                                                    const FitOptions& options) {
  const std::optional<std::size_t> least = Search(trace, setup.without_recording(), options).estimate(enough);
  return least ? std::optional(std::min(*least, setup.backend().total_bytes)) : least;
}

std::size_t ample_capacity(const Trace& trace, const Setup& setup) {
  return std::min(setup.backend().total_bytes, 4 * setup.peak_of(trace) + 1_GiB);
}

Setup with_needed_capacity(const Trace& trace, const Setup& setup, const FitOptions& options) {
  if (!setup.info().needs_capacity || setup.has_capacity()) return setup;
  return setup.with_capacity(least_capacity(trace, setup, options).value_or(ample_capacity(trace, setup)));
}

}  // namespace berth::bench
