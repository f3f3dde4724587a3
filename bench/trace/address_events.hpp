#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>

#include "bench/trace/trace_builder.hpp"

namespace berth::bench {

/// One line of a log that names blocks by their address, and that may begin in the middle of a run.
struct AddressEvent {
  std::uint64_t address = 0;
  std::size_t bytes = 0;
  std::uint64_t stream = 0;
  std::size_t reserved = 0;  ///< By the recorded run, with this event counted. 0 if the file does not say.
  StackId stack = 0;
  Event::Op op = Event::Op::shortage;  ///< Or `allocate`, `free` or `mark`.
};

/// Adds the events, after the blocks that they free without allocating. If those come to less than
/// `live_at_start`, one more block stands for the rest. Events that contradict each other get a warning.
void add_address_events(std::span<const AddressEvent> events, std::size_t live_at_start,
                        TraceBuilder& builder);

}  // namespace berth::bench
