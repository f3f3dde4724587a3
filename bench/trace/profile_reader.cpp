#include <algorithm>
#include <map>
#include <unordered_map>

#include <berth/size.hpp>

#include "bench/trace/address_events.hpp"
#include "bench/trace/profile_scan.hpp"
#include "bench/trace/readers.hpp"
#include "core/internal/text.hpp"

namespace berth::bench {
namespace {

using Memory = ProfileScan::Memory;

constexpr const char* how_to_profile =
    "Record with torch.profiler.profile(profile_memory=True), and save with export_chrome_trace";

std::size_t device_of(const Memory& event) noexcept {
  return event.device_type == 0 ? cpu_device
                                : static_cast<std::size_t>(std::max<std::int64_t>(event.device_id, 0));
}

std::size_t not_negative(std::int64_t bytes) noexcept {
  return static_cast<std::size_t>(std::max<std::int64_t>(bytes, 0));
}

std::size_t choose_profiled_device(const ProfileScan& scan, std::optional<std::size_t> wanted) {
  std::map<std::size_t, std::size_t> events;
  for (const Memory& event : scan.memory) ++events[device_of(event)];
  if (wanted) require_device(*wanted, events);
  if (events.size() > 1) events.erase(cpu_device);
  return wanted.value_or(
      std::ranges::max_element(events, {}, [](const auto& one) { return one.second; })->first);
}

std::vector<OtherDevice> accelerators_beside(std::size_t chosen, const ProfileScan& scan) {
  std::map<std::size_t, std::size_t> peaks;
  for (const Memory& event : scan.memory) {
    std::size_t& peak = peaks[device_of(event)];
    peak = std::max(peak,
                    not_negative(event.total_allocated.value_or(0) + (event.has_failed ? event.bytes : 0)));
  }
  std::vector<OtherDevice> others;
  for (const auto& [device, peak] : peaks) {
    if (chosen != cpu_device && device != chosen && device != cpu_device) others.push_back({device, peak});
  }
  return others;
}

/// From the numbers of `c10::DeviceType`. PyTorch's build for AMD may call its cards CUDA's.
std::string device_kind_of(const Memory& event, const ProfileScan::Card& card) {
  if (event.device_type == 1) return card.name.starts_with("AMD") ? "hip" : "cuda";
  const std::map<std::int64_t, std::string> kinds{{0, "host"}, {6, "hip"}, {12, "xpu"}, {13, "mps"}};
  return kinds.contains(event.device_type) ? kinds.at(event.device_type) : "other";
}

/// Finds what each thread was inside of, at times that only rise.
class StackFinder {
 public:
  StackFinder(ProfileScan& scan, CallStacks& stacks)
      : spans_(scan.spans), frames_(scan.frames), stacks_(stacks) {
    std::ranges::stable_sort(spans_, {}, [](const Span& span) { return std::pair(span.begin, -span.end); });
  }

  [[nodiscard]] StackId stack_at(const Memory& event) {
    for (; next_ < spans_.size() && spans_[next_].begin <= event.time; ++next_) {
      // Times are rounded, so a span may seem to begin just before its elder sibling ends.
      const Span& span = spans_[next_];
      open_spans(span.thread, (span.begin + span.end) / 2).push_back({&span});
    }
    std::vector<Open>& open = open_spans(event.thread, event.time);
    auto unknown =
        std::find_if(open.rbegin(), open.rend(), [](const Open& one) { return one.stack != 0; }).base();
    StackId stack = unknown == open.begin() ? 0 : std::prev(unknown)->stack;
    for (; unknown != open.end(); ++unknown)
      unknown->stack = stack = stacks_.add_unless_nested(stack, frames_[unknown->span->frame]);
    return stack;
  }

 private:
  using Span = ProfileScan::Span;

  struct Open {
    const Span* span;
    StackId stack = 0;  ///< Until a block needs it.
  };

  std::vector<Open>& open_spans(std::uint32_t thread, double time) {
    std::vector<Open>& open = open_[thread];
    while (!open.empty() && open.back().span->end < time) open.pop_back();
    return open;
  }

  std::vector<Span>& spans_;
  const std::vector<Frame>& frames_;
  CallStacks& stacks_;
  std::size_t next_ = 0;
  std::unordered_map<std::uint32_t, std::vector<Open>> open_;
};

/// For files with no addresses: a free is taken to be of the latest live block of its size.
void invent_addresses(std::vector<Memory>& events) {
  std::unordered_map<std::int64_t, std::vector<std::uint64_t>> live_by_size;
  std::uint64_t invented = 0;
  for (Memory& event : events) {
    std::vector<std::uint64_t>& live = live_by_size[std::abs(event.bytes)];
    const bool frees_known_block = event.bytes < 0 && !live.empty();
    event.address = frees_known_block ? live.back() : ++invented;
    if (frees_known_block) live.pop_back();
    if (event.bytes > 0 && !event.has_failed) live.push_back(invented);
  }
}

std::vector<AddressEvent> address_events_of(ProfileScan& scan, TraceBuilder& builder) {
  StackFinder stacks(scan, builder.stacks());
  std::sort(scan.step_ends.rbegin(), scan.step_ends.rend());
  std::vector<AddressEvent> events;
  for (const Memory& event : scan.memory) {
    for (; !scan.step_ends.empty() && scan.step_ends.back() < event.time; scan.step_ends.pop_back())
      events.push_back({.op = Event::Op::mark});
    const bool is_free = event.bytes < 0;
    const Event::Op op = is_free ? Event::Op::free : Event::Op::allocate;
    events.push_back({.address = event.address.value_or(0),
                      .bytes = not_negative(std::abs(event.bytes)),
                      .reserved = not_negative(event.total_reserved),
                      .stack = is_free ? 0 : stacks.stack_at(event),
                      .op = event.has_failed ? Event::Op::shortage : op});
  }
  events.insert(events.end(), scan.step_ends.size(), {.op = Event::Op::mark});
  return events;
}

void require_memory_events(const ProfileScan& scan) {
  if (!scan.memory.empty()) return;
  if (scan.is_cut_short)
    throw TraceError("the JSON is cut short before any memory event; export or copy it again");
  if (scan.has_events) throw TraceError(std::string("the profile has no [memory] events. ") + how_to_profile);
  throw NotATrace(std::string("it is JSON, but has no 'traceEvents'. ") + how_to_profile);
}

}  // namespace

Trace read_profile(InputFile& input, std::optional<std::size_t> device) {
  ProfileScan scan = scan_profile(input);
  scan.is_cut_short |= input.accept_cut();
  std::vector<Memory>& events = scan.memory;
  std::erase_if(events, [](const Memory& event) { return event.bytes == 0; });
  require_memory_events(scan);
  const std::size_t chosen = choose_profiled_device(scan, device);
  std::vector<OtherDevice> other_devices = accelerators_beside(chosen, scan);
  std::erase_if(events, [&](const Memory& event) { return device_of(event) != chosen; });
  std::ranges::stable_sort(events, {}, &Memory::time);

  TraceBuilder builder;
  if (chosen == cpu_device) {
    builder.warn_of_gap(
        "a profile of the CPU leaves out the blocks from before it began, such as a model's weights. "
        "'python -m berth run --record' sees them all");
  }
  if (scan.broken_events != 0) {
    builder.warn("PyTorch has written names that are not valid JSON, so " +
                 std::to_string(scan.broken_events) +
                 " of its entries are passed over; none is about memory");
  }
  if (scan.is_cut_short)
    builder.warn_of_gap(
        "the JSON is cut short, so only the events before the cut are replayed; export or copy it again");
  if (std::ranges::any_of(events, [](const Memory& event) { return !event.address && !event.has_failed; })) {
    invent_addresses(events);
    builder.warn(
        "its memory events have no 'Addr', as in PyTorch 1.9, so each free is matched to the latest block of "
        "its size, and lifetimes are a guess. Profile again with a later PyTorch");
  }
  const Memory& first = events.front();
  if (!first.total_allocated) {
    builder.warn_of_gap(
        "its memory events have no 'Total Allocated', so blocks that were live throughout, such as weights, "
        "are missing, and the real peak was higher");
  }
  const std::size_t live_at_start =
      first.total_allocated ? not_negative(*first.total_allocated - (first.has_failed ? 0 : first.bytes)) : 0;
  add_address_events(address_events_of(scan, builder), live_at_start, builder);

  Trace trace =
      std::move(builder).finish(chosen == cpu_device ? "PyTorch profile of the CPU" : "PyTorch profile");
  if (chosen != cpu_device) trace.device = chosen;
  const ProfileScan::Card& card = scan.cards[chosen];
  trace.device_kind = device_kind_of(first, card);
  trace.other_devices = std::move(other_devices);
  for (RecordedFailure& failure : trace.failures)
    failure.capacity = card.bytes < 1ULL << 50U ? card.bytes : std::nullopt;
  std::size_t stated_peak = live_at_start;
  for (const Memory& event : events)
    stated_peak = std::max(stated_peak, not_negative(event.total_allocated.value_or(0)));
  if (first.total_allocated && stated_peak != trace.peak_live_bytes) {
    trace.warnings.push_back(std::string(gap_warning) + "the events peak at " +
                             format_size(trace.peak_live_bytes) + " live, but 'Total Allocated' peaks at " +
                             format_size(stated_peak) +
                             ": the profiler missed some, as it does on threads that it does not follow. A "
                             "memory snapshot has them all");
  }
  return trace;
}

}  // namespace berth::bench
