#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "bench/trace/trace.hpp"

namespace berth::bench {

/// A block, by the indexes of its events. One that is never freed ends at the number of events.
struct Lifetime {
  std::size_t born = 0;
  std::size_t deferred = 0;  ///< When the program let go of it: `died`, unless a stream held it longer.
  std::size_t died = 0;
  std::size_t bytes = 0;
  SiteId site = 0;
  std::uint16_t stream = 0;
  std::uint8_t alignment_log2 = 0;
  std::uint32_t pool = 0;
  StackId stack = 0;

  [[nodiscard]] bool is_live_before(std::size_t event) const noexcept {
    return born < event && event <= died;
  }
};

/// In the order of birth.
[[nodiscard]] std::vector<Lifetime> lifetimes_of(const Trace& trace);

/// Whether each pool is asleep just before an event.
[[nodiscard]] std::vector<bool> sleeping_pools_at(const Trace& trace, std::size_t event);

/// The live bytes just before each event, and last at the end.
[[nodiscard]] std::vector<std::size_t> live_bytes_of(const Trace& trace);

/// The first event that has the peak of live bytes just before it.
[[nodiscard]] std::size_t event_after_peak(const Trace& trace);

}  // namespace berth::bench
