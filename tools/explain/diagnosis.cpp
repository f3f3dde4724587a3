#include "tools/explain/diagnosis.hpp"

#include <algorithm>
#include <span>

#include "bench/baselines/baselines.hpp"
#include "bench/replay/layout_recorder.hpp"
#include "bench/trace/lifetimes.hpp"
#include "core/internal/text.hpp"
#include "tools/explain/figures.hpp"

namespace berth::bench {
namespace {

constexpr std::size_t most_failures_diagnosed = 3;

/// The trace up to a recorded request, which is now an allocation. As any allocator of Berth's does before
/// it fails, it first takes back the blocks that wait for a stream.
Trace ending_with_request(const Trace& trace, std::size_t event) {
  Trace start = trace;
  start.events.resize(event);
  std::erase_if(start.notes, [&](const TensorNote& note) { return note.event > event; });
  std::vector<std::optional<Event>> waiting(trace.slots);
  for (const Event& earlier : start.events) {
    if (earlier.op == Event::Op::defer) waiting[earlier.slot] = earlier;
    if (earlier.op == Event::Op::free) waiting[earlier.slot].reset();
  }
  for (const std::optional<Event>& block : waiting) {
    if (block) start.events.emplace_back(*block).op = Event::Op::free;
  }
  Event& request = start.events.emplace_back(trace.events[event]);
  request.op = Event::Op::allocate;
  request.slot = static_cast<std::uint32_t>(start.slots++);
  start.block_sites.push_back(0);
  start.block_stacks.push_back(0);
  return start;
}

bool completes(const Trace& trace, const Setup& setup, bool raw) {
  try {
    return replay(trace, setup.suited_to(trace).with_fatal_request(), {.raw = raw, .stop_at_failure = true})
        .succeeded();
  } catch (const Error&) {
    return false;  // A plugin that is broken, or that needs options, rescues no one.
  }
}

std::vector<Diagnosis::Rescuer> rescuers_of(const Trace& trace, const Registry& registry,
                                            const Shortfall& shortfall, bool raw) {
  const std::size_t capacity =
      std::max<std::size_t>(shortfall.capacity.value_or(shortfall.most_held_bytes), 1);
  std::vector<Diagnosis::Rescuer> rescuers;
  for (const Setup& setup : setups_for(registry, "sim", {}, capacity)) {
    const PolicyInfo& policy = setup.info();
    if (is_baseline(policy) && policy.name != expandable_policy) continue;
    if (completes(trace, setup, raw))
      rescuers.push_back(
          {policy.name, policy.moves_blocks && !raw && !setup.suited_to(trace).spills_tensors()});
  }
  return rescuers;
}

Diagnosis diagnose_failure(const Trace& trace, const Registry& registry, std::size_t event,
                           std::optional<std::size_t> capacity, bool raw) {
  const Trace start = ending_with_request(trace, event);
  Shortfall shortfall =
      shortfall_at(trace, trace.recorded, event, capacity, true, sleeping_pools_at(trace, event));
  // Berth's recordings have no addresses, but a replay puts each block where the run did.
  if (const std::optional<Setup> own = recorded_setup(trace, registry); own && capacity && !shortfall.holes) {
    const std::optional<Shortfall> again =
        replayed_shortfall(start, own->with_capacity(std::max<std::size_t>(*capacity, 1)), false);
    if (again && again->event == event) shortfall = *again;
  }
  // A policy that gets past this request, and then fails at a later one, would have rescued no one.
  std::vector<Diagnosis::Rescuer> rescuers = rescuers_of(start, registry, shortfall, raw);
  const std::vector<std::string> finishers = detail::names_of(rescuers_of(trace, registry, shortfall, raw));
  std::erase_if(rescuers, [&](const auto& one) { return std::ranges::count(finishers, one.name) == 0; });
  return {"", shortfall, std::move(rescuers), trace.needed_bytes - trace.set_aside_bytes};
}

}  // namespace

std::optional<Setup> recorded_setup(const Trace& trace, const Registry& registry) {
  try {
    if (trace.recording)
      return Setup(registry, "sim", trace.recording->policy).without_recording().suited_to(trace);
  } catch (const Error&) {
    // It is a plugin's, or is not for `sim`.
  }
  return std::nullopt;
}

std::string Diagnosis::title() const {
  return (policy.empty() ? "The recorded run was" : "A replay under " + policy + " is") +
         " out of memory at event " + format_count(shortfall.event + 1) + ".";
}

std::string Diagnosis::remedy() const {
  std::vector<std::string> fixed;
  std::vector<std::string> moving;
  for (const Rescuer& rescuer : rescuers) (rescuer.needs_handles ? moving : fixed).push_back(rescuer.name);
  const std::string room = shortfall.capacity
                               ? format_size(*shortfall.capacity)
                               : "the " + format_size(shortfall.most_held_bytes) + " that the run held";
  const bool needs_more_later = peak_live_bytes > std::max(shortfall.capacity.value_or(unlimited),
                                                           shortfall.live_bytes + shortfall.requested_bytes);
  const std::string later =
      needs_more_later ? "Later " + format_size(peak_live_bytes) + " is live, which is over the capacity. "
                       : "";
  if (rescuers.empty()) return later + "No policy gets through in " + room + " (simulated).";
  return later + "These get through in " + room +
         " (simulated): " + (fixed.empty() ? "none" : detail::join(fixed)) + " with raw pointers" +
         (moving.empty()
              ? "."
              : "; " + detail::join(moving) + " with Handles, which the program must be changed to use.");
}

std::vector<Diagnosis> diagnose_recorded(const Trace& trace, const Registry& registry,
                                         std::optional<std::size_t> capacity, bool raw) {
  std::vector<Diagnosis> diagnoses;
  for (const RecordedFailure& failure :
       std::span(trace.failures).last(std::min(trace.failures.size(), most_failures_diagnosed)))
    diagnoses.push_back(diagnose_failure(trace, registry, failure.event,
                                         failure.capacity ? failure.capacity : capacity, raw));
  return diagnoses;
}

std::optional<Shortfall> replayed_shortfall(const Trace& trace, const Setup& setup, bool raw) {
  const LaidOutRun run = lay_out(trace, setup, raw);
  if (!run.result.first_failed_event) return std::nullopt;
  // A policy keeps streams apart if it would place the same blocks otherwise on one stream.
  bool keeps_streams_apart = false;
  if (trace.streams.size() > 1) {
    Trace merged = trace;
    for (Event& event : merged.events) event.stream = 0;
    keeps_streams_apart = lay_out(merged, setup, raw).layout.addresses != run.layout.addresses;
  }
  const std::size_t event = *run.result.first_failed_event;
  Shortfall shortfall = shortfall_at(trace, run.layout, event, setup.limit(), keeps_streams_apart,
                                     run.result.asleep_at_failure);
  shortfall.live_bytes += trace.set_aside_bytes;
  if (trace.set_aside_bytes != 0) shortfall.holes.reset();  // The layout has those bytes as one.
  if (trace.events[event].op == Event::Op::wake) shortfall.requested_bytes = run.result.first_failed_bytes;
  return shortfall;
}

std::optional<Diagnosis> diagnose_replayed(const Trace& trace, const Setup& setup, bool raw) {
  const std::optional<Shortfall> shortfall = replayed_shortfall(trace, setup, raw);
  if (!shortfall) return std::nullopt;
  return Diagnosis{setup.policy().name, *shortfall, rescuers_of(trace, setup.registry(), *shortfall, raw),
                   setup.peak_of(trace)};
}

std::vector<Diagnosis> diagnose(const Trace& trace, const Registry& registry,
                                std::optional<std::size_t> capacity, const std::string& policy) {
  std::vector<Diagnosis> diagnoses = diagnose_recorded(trace, registry, capacity, false);
  if (!capacity && policy.empty()) return diagnoses;
  const std::optional<Setup> own = policy.empty() ? recorded_setup(trace, registry) : std::nullopt;
  const Setup setup = own ? own->with_capacity(capacity.value_or(1))
                          : Setup(registry, "sim", policy.empty() ? reference_policy : policy)
                                .within(capacity)
                                .suited_to(trace);
  if (std::optional<Diagnosis> replayed = diagnose_replayed(trace, setup.with_fatal_request(), false))
    diagnoses.push_back(std::move(*replayed));
  return diagnoses;
}

}  // namespace berth::bench
