#include "tools/explain/shortfall.hpp"

#include <algorithm>
#include <array>
#include <span>

#include <berth/size.hpp>

#include "bench/trace/lifetimes.hpp"
#include "tools/explain/figures.hpp"

namespace berth::bench {
namespace {

/// Allocators round sizes up to about this, so a smaller gap after a block is that block's own.
constexpr std::size_t usual_rounding = 512;

struct Occupant {
  std::uint64_t address;
  std::size_t bytes;
  bool is_waiting;
  SiteId site;
  std::size_t hole_bytes = 0;  ///< That are laid to it.
};

void add_holes(const SegmentChange& segment, std::span<Occupant> occupants, bool is_other_streams,
               Shortfall::Holes& holes) {
  std::uint64_t end = segment.address;
  std::uint64_t end_of_kept = end;
  Occupant* previous = nullptr;
  const auto reach = [&](std::uint64_t address, Occupant* next) {
    holes.largest_with_any_stream =
        std::max(holes.largest_with_any_stream, address - std::min(address, end_of_kept));
    const std::size_t hole = address - std::min(address, end);
    if (hole < usual_rounding) return;
    Occupant* const smaller =
        previous == nullptr || (next != nullptr && next->bytes < previous->bytes) ? next : previous;
    if (smaller != nullptr) smaller->hole_bytes += hole;
    ++holes.count;
    holes.bytes += hole;
    if (is_other_streams) holes.other_streams_bytes += hole;
    if (!is_other_streams) holes.largest = std::max(holes.largest, hole);
  };
  for (Occupant& occupant : occupants) {
    reach(occupant.address, &occupant);
    previous = &occupant;
    end = std::max(end, occupant.address + occupant.bytes);
    if (!occupant.is_waiting) end_of_kept = end;
  }
  reach(segment.address + segment.bytes, nullptr);
  if (occupants.empty()) holes.idle_bytes += segment.bytes;
}

Shortfall::Holes holes_among(std::span<Occupant> occupants, std::span<const SegmentChange> segments,
                             std::optional<std::uint64_t> stream) {
  std::ranges::sort(occupants, {}, &Occupant::address);
  const auto first_from = [&](std::uint64_t address) {
    return std::ranges::lower_bound(occupants, address, {}, &Occupant::address);
  };
  Shortfall::Holes holes;
  for (const SegmentChange& segment : segments) {
    add_holes(segment, {first_from(segment.address), first_from(segment.address + segment.bytes)},
              stream && *stream != segment.stream, holes);
  }
  return holes;
}

std::vector<Splitter> splitters_among(std::span<const Occupant> occupants, const Trace& trace) {
  if (trace.sites.size() == 1) return {};
  std::vector<Splitter> splitters(trace.sites.size());
  for (const Occupant& occupant : occupants) {
    if (occupant.hole_bytes == 0) continue;
    Splitter& splitter = splitters[occupant.site];
    if (splitter.blocks++ == 0) splitter.site = trace.name_of_site(occupant.site);
    splitter.hole_bytes += occupant.hole_bytes;
    splitter.bytes += occupant.bytes;
  }
  std::erase_if(splitters, [](const Splitter& one) { return one.blocks == 0; });
  std::ranges::stable_sort(splitters, std::greater(), &Splitter::hole_bytes);
  return splitters;
}

std::size_t unreserved_bytes(const Shortfall& shortfall) noexcept {
  const std::size_t capacity = shortfall.capacity.value_or(0);
  return capacity - std::min(capacity, shortfall.reserved_bytes.value_or(0));
}

bool idle_segments_would_do(const Shortfall& shortfall, const Shortfall::Holes& holes) noexcept {
  return holes.idle_bytes != 0 && holes.idle_bytes + unreserved_bytes(shortfall) >= shortfall.requested_bytes;
}

std::string where_the_bytes_were(const Shortfall& shortfall) {
  const std::size_t needed = shortfall.live_bytes - shortfall.waiting_bytes + shortfall.requested_bytes;
  const Shortfall::Holes holes = shortfall.holes.value_or(Shortfall::Holes{});
  const std::size_t unreserved = unreserved_bytes(shortfall);
  switch (shortfall.cause()) {
    case Cause::exhausted:
      return "The bytes were not there: it needed " + format_size(needed - shortfall.capacity.value_or(0)) +
             " more.";
    case Cause::cached:
      return "The bytes were cached: " +
             (idle_segments_would_do(shortfall, holes)
                  ? format_size(holes.idle_bytes) +
                        " sat in segments that had no block, and were not given back."
                  : "a hole of " + format_size(holes.largest) +
                        " was kept for other requests, as in a pool for other sizes.");
    case Cause::stranded:
      return "The bytes were stranded on other streams: " +
             (holes.other_streams_bytes == 0
                  ? ""
                  : format_size(holes.other_streams_bytes) + " was free in their segments") +
             (holes.other_streams_bytes != 0 && shortfall.waiting_bytes != 0 ? ", and " : "") +
             (shortfall.waiting_bytes == 0
                  ? ""
                  : format_size(shortfall.waiting_bytes) + " was freed but waited for their work") +
             ".";
    case Cause::split:
      return "The bytes were split: " + format_size(holes.bytes) + " was free in " +
             format_count(holes.count, "hole") + " of at most " + format_size(holes.largest) +
             (unreserved == 0
                  ? "."
                  : ", and the " + format_size(unreserved) + " outside them made no new segment.");
    case Cause::unusable:
      if (shortfall.holes) {
        return "The bytes were there: " + format_size(unreserved) +
               " was not reserved, but made no new segment. A segment may be larger than its request, as "
               "PyTorch's of 20 MiB are, or the process may have a limit of its own.";
      }
      return "The bytes were there, but split, cached or on another stream; the file has no segments to tell "
             "which.";
    case Cause::unknown:
      break;
  }
  return "The file does not say how much the device had: under " + format_size(needed) +
         " the bytes were not there. Give it with --capacity.";
}

}  // namespace

std::string_view to_string(Cause cause) noexcept {
  constexpr std::array<std::string_view, 6> names{"exhausted", "cached",   "split",
                                                  "stranded",  "unusable", "unknown"};
  return names[static_cast<std::size_t>(cause)];
}

std::string Splitter::text() const {
  return format_size(hole_bytes) + " beside " + format_count(blocks, "block") + " (" + format_size(bytes) +
         ") of " + site;
}

Cause Shortfall::cause() const noexcept {
  const std::size_t room = capacity.value_or(most_held_bytes);
  if (live_bytes - waiting_bytes + requested_bytes > room)
    return capacity ? Cause::exhausted : Cause::unknown;
  if (live_bytes + requested_bytes > room) return Cause::stranded;
  if (!holes) return Cause::unusable;
  const std::size_t rounded = align_up(requested_bytes, usual_rounding);
  if (idle_segments_would_do(*this, *holes) || holes->largest >= rounded) return Cause::cached;
  const bool lacks_own_bytes = live_bytes + holes->other_streams_bytes + requested_bytes > room;
  if (lacks_own_bytes || holes->largest_with_any_stream >= rounded) return Cause::stranded;
  const bool needs_no_hole = holes->bytes < requested_bytes && unreserved_bytes(*this) >= requested_bytes;
  return needs_no_hole ? Cause::unusable : Cause::split;
}

std::string Shortfall::explanation() const {
  return where_the_bytes_were(*this) + " It asked for " + format_size(requested_bytes) + " with " +
         format_size(live_bytes) + " live" +
         (reserved_bytes ? " and " + format_size(*reserved_bytes) + " reserved" : "") +
         (capacity ? ", of " + format_size(*capacity) : "") + "." +
         (sleepless_bytes != 0 ? " The run had " + format_size(sleepless_bytes) +
                                     " of the live bytes asleep, which this policy cannot do."
                               : "") +
         (cause() == Cause::split && !splitters.empty()
              ? " Of the holes, the most are " + splitters.front().text() + "."
              : "");
}

Shortfall shortfall_at(const Trace& trace, const Layout& layout, std::size_t event,
                       std::optional<std::size_t> capacity, bool keeps_streams_apart,
                       const std::vector<bool>& is_asleep) {
  Shortfall shortfall;
  shortfall.event = event;
  const Event request = event < trace.events.size() ? trace.events[event] : Event();
  shortfall.requested_bytes = request.bytes;
  shortfall.capacity = capacity;
  if (!layout.reserved.empty()) shortfall.reserved_bytes = layout.reserved_at(event);
  const std::vector<std::size_t> levels = live_bytes_of(trace);
  shortfall.most_held_bytes =
      std::max(layout.reserved_at(event),
               *std::max_element(levels.begin(), levels.begin() + static_cast<std::ptrdiff_t>(event) + 1));

  const std::vector<Lifetime> blocks = lifetimes_of(trace);
  const std::vector<std::uint64_t> addresses = layout.addresses_at(event);
  const std::vector<bool> should_sleep = sleeping_pools_at(trace, event);
  std::vector<Occupant> occupants;
  for (std::size_t number = 0; number < blocks.size(); ++number) {
    const Lifetime& block = blocks[number];
    if (!block.is_live_before(event) || is_asleep[block.pool]) continue;
    shortfall.live_bytes += block.bytes;
    if (should_sleep[block.pool]) shortfall.sleepless_bytes += block.bytes;
    if (block.deferred < event) shortfall.waiting_bytes += block.bytes;
    if (!addresses.empty())
      occupants.push_back({addresses[number], block.bytes, block.deferred < event, block.site});
  }
  if (addresses.empty()) return shortfall;
  const std::uint64_t stream = trace.streams[request.stream];
  shortfall.holes = holes_among(occupants, layout.segments_at(event),
                                keeps_streams_apart ? std::optional(stream) : std::nullopt);
  shortfall.splitters = splitters_among(occupants, trace);
  return shortfall;
}

}  // namespace berth::bench
