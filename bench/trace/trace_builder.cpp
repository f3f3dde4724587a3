#include "bench/trace/trace_builder.hpp"

#include <algorithm>
#include <utility>

#include <berth/size.hpp>

namespace berth::bench {
namespace {

/// Far above any machine, and low enough that multiples of the peak cannot overflow.
constexpr std::size_t most_live_bytes = 1ULL << 50U;

}  // namespace

std::optional<std::size_t> TraceBuilder::live_size(std::uint64_t key) const {
  const auto found = live_.find(key);
  return found != live_.end() ? std::optional(found->second.bytes) : std::nullopt;
}

void TraceBuilder::allocate(std::uint64_t key, std::size_t bytes, std::uint64_t stream) {
  if (bytes > most_live_bytes - live_bytes_) {
    throw TraceError("a block of " + std::to_string(bytes) + " bytes takes the live bytes past " +
                     format_size(most_live_bytes));
  }
  if (bytes > unlimited - trace_.allocated_bytes) throw TraceError("the allocated bytes overflow 64 bits");
  const auto known = streams_.try_emplace(stream, static_cast<std::uint16_t>(streams_.size())).first;
  if (streams_.size() > UINT16_MAX) throw TraceError("there are more than 65535 streams");

  if (spare_slots_.empty()) spare_slots_.push_back(static_cast<std::uint32_t>(trace_.slots++));
  const Event event{bytes, spare_slots_.back(), known->second, Event::Op::allocate};
  spare_slots_.pop_back();
  live_.emplace(key, event);
  trace_.events.push_back(event);

  ++trace_.allocations;
  trace_.allocated_bytes += bytes;
  live_bytes_ += bytes;
  trace_.peak_live_bytes = std::max(trace_.peak_live_bytes, live_bytes_);
}

void TraceBuilder::free(std::uint64_t key) {
  Event event = live_.extract(key).mapped();
  event.op = Event::Op::free;
  trace_.events.push_back(event);
  spare_slots_.push_back(event.slot);
  live_bytes_ -= event.bytes;
}

Trace TraceBuilder::finish(std::string format) && {
  trace_.format = std::move(format);
  trace_.streams = streams_.size();
  return std::move(trace_);
}

}  // namespace berth::bench
