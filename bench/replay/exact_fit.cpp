#include "bench/replay/exact_fit.hpp"

#include <algorithm>
#include <vector>

#include "core/internal/allocator_access.hpp"

// The firmware arena asks its capacity only whether a block fits at the top. So a run that passes would have
// gone the same way in any capacity down to its highest byte, and the next one worth trying is a byte less.

namespace berth::bench {
namespace {

struct HighestByte final : Observer {
  void on_allocate(const BlockEvent& event) override {
    const Placement placement = detail::placement_of(*allocator, event.block);
    end = std::max(end, placement.offset + placement.size);
  }

  const AllocatorInterface* allocator = nullptr;
  std::size_t end = 0;
};

/// How much of the capacity the run reached, or none if it did not complete.
std::optional<std::size_t> reach_within(std::size_t capacity, const Trace& trace, const Setup& setup,
                                        bool raw) {
  const auto highest = std::make_shared<HighestByte>();
  const auto watch = [&](AllocatorInterface& allocator) {
    highest->allocator = &allocator;
    allocator.add_observer(highest);
  };
  const ReplayResult result = replay(trace, setup.with_capacity(capacity),
                                     {.raw = raw, .stop_at_failure = true, .before_run = watch});
  return result.succeeded() ? std::optional(highest->end) : std::nullopt;
}

/// Whether no request meets a fixed block or a greater alignment, so that the bytes alone decide.
bool can_always_pack(const Trace& trace, std::size_t alignment) {
  std::vector<std::ptrdiff_t> holds(trace.slots);
  std::ptrdiff_t all_holds = 0;
  for (const Event& event : trace.events) {
    using Op = Event::Op;
    if (event.op == Op::allocate && (all_holds != 0 || event.alignment() > alignment)) return false;
    if (!trace.tells_bindings || !event.has_block()) continue;
    std::ptrdiff_t change = event.op == Op::free ? -holds[event.slot] : 0;
    if (event.op == Op::allocate || event.op == Op::unbind || event.op == Op::pin) change = 1;
    if (event.op == Op::bind || event.op == Op::unpin) change = -1;
    holds[event.slot] += change;
    all_holds += change;
  }
  return true;
}

}  // namespace

std::optional<std::size_t> exact_least_capacity(const Trace& trace, const Setup& setup,
                                                const FitOptions& options) {
  const auto reach = [&](std::size_t capacity) { return reach_within(capacity, trace, setup, options.raw); };
  const std::size_t peak = rounded_peak_of(trace, setup.backend().alignment);
  const bool needs_only_its_peak =
      peak != 0 && !options.raw && can_always_pack(trace, setup.backend().alignment);
  std::optional<std::size_t> most = needs_only_its_peak ? reach(peak) : std::nullopt;
  if (!most) most = reach(ample_capacity(trace, setup));
  if (!most) return std::nullopt;

  std::size_t least = std::max<std::size_t>(*most, 1);
  while (const std::optional<std::size_t> reached = least > 1 ? reach(least - 1) : std::nullopt) {
    least = *reached;
    if (options.progress && least > peak)
      options.progress(static_cast<double>(*most - least) / static_cast<double>(*most - peak));
  }
  return least;
}

}  // namespace berth::bench
