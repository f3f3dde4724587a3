#include "bench/trace/address_events.hpp"

#include <algorithm>
#include <map>
#include <unordered_set>

namespace berth::bench {
namespace {

void add_earlier_blocks(std::span<const AddressEvent> events, std::size_t live_at_start,
                        TraceBuilder& builder) {
  std::unordered_set<std::uint64_t> mentioned;
  std::map<std::uint64_t, const AddressEvent*> earlier;
  std::size_t unnamed_bytes = live_at_start;
  for (const AddressEvent& event : events) {
    if (event.op > Event::Op::free || !mentioned.insert(event.address).second || event.op != Event::Op::free)
      continue;
    earlier.emplace(event.address, &event);
    unnamed_bytes -= std::min(unnamed_bytes, event.bytes);
  }
  std::uint64_t unused_address = 0;
  while (mentioned.contains(unused_address)) ++unused_address;
  if (unnamed_bytes != 0) builder.allocate(unused_address, unnamed_bytes, 0, 0, builder.site(earlier_site));
  for (const auto& [address, event] : earlier)
    builder.allocate(address, event->bytes, event->stream, 0, builder.site(earlier_site));
}

/// Returns whether it agrees with the events before it.
bool add_block_change(const AddressEvent& event, TraceBuilder& builder) {
  const std::optional<std::size_t> live_size = builder.live_size(event.address);
  if (event.op == Event::Op::free) {
    if (live_size) builder.free_on(event.address, event.stream);
    return live_size == event.bytes;
  }
  if (live_size) builder.free(event.address);
  builder.allocate(event.address, event.bytes, event.stream, 0, event.stack);
  return !live_size;
}

}  // namespace

void add_address_events(std::span<const AddressEvent> events, std::size_t live_at_start,
                        TraceBuilder& builder) {
  const auto first = std::ranges::find_if(events, [](const AddressEvent& one) { return one.reserved != 0; });
  if (first != events.end()) builder.set_reserved(first->reserved);
  add_earlier_blocks(events, live_at_start, builder);
  std::size_t contradictions = 0;
  for (const AddressEvent& event : events) {
    if (event.reserved != 0) builder.set_reserved(event.reserved);
    if (event.op == Event::Op::mark) {
      builder.add_call(event.op);
    } else if (event.op == Event::Op::shortage) {
      builder.add_failure(event.bytes, event.stream, 0, std::nullopt);
    } else if (!add_block_change(event, builder)) {
      ++contradictions;
    }
  }
  if (contradictions == 0) return;
  builder.warn_of_gap(
      "events are missing or out of order: " + std::to_string(contradictions) +
      " allocate a live address, or free a block that is not live or has another size. The rest are "
      "replayed; for exact figures, record again and leave the file as it is");
}

}  // namespace berth::bench
