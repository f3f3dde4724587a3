#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "bench/trace/trace.hpp"

namespace berth::bench {

/// Why a request failed.
enum class Cause : std::uint8_t {
  exhausted,  ///< The bytes were not there.
  cached,     ///< They were free, and kept for other requests.
  split,      ///< They were free, in pieces that were all too small.
  stranded,   ///< They were free, but with another stream.
  unusable,   ///< One of the last three; the file does not say which.
  unknown,    ///< The file does not say how much memory there was.
};

[[nodiscard]] std::string_view to_string(Cause cause) noexcept;

/// The blocks of one call site that stand beside holes. A hole is laid to the smaller of its neighbours.
struct Splitter {
  std::string site;
  std::size_t hole_bytes = 0;
  std::size_t blocks = 0;
  std::size_t bytes = 0;

  /// Such as "300.00 MiB beside 2 blocks (8 B) of train.py:9 main > mean".
  [[nodiscard]] std::string text() const;
};

/// Where an allocator's bytes were when a request failed.
struct Shortfall {
  /// The reserved bytes that no block had.
  struct Holes {
    std::size_t bytes = 0;
    std::size_t count = 0;
    std::size_t largest = 0;     ///< Of those that the request's stream could have.
    std::size_t idle_bytes = 0;  ///< In segments that had no block at all.
    std::size_t other_streams_bytes = 0;
    std::size_t largest_with_any_stream = 0;  ///< With the waiting blocks counted as free.
  };

  std::size_t event = 0;
  std::size_t requested_bytes = 0;
  std::size_t live_bytes = 0;
  std::size_t waiting_bytes = 0;    ///< Of the live ones: freed by the program, and held by a stream.
  std::size_t sleepless_bytes = 0;  ///< Of the live ones: asleep in the trace, but not in this replay.
  std::optional<std::size_t> reserved_bytes;
  std::optional<std::size_t> capacity;
  std::size_t most_held_bytes = 0;  ///< What the run is known to have had room for.
  std::optional<Holes> holes;
  /// Those with the most bytes of holes first. Empty if there are no sites.
  std::vector<Splitter> splitters;

  [[nodiscard]] Cause cause() const noexcept;
  /// A few sentences, which begin with the cause.
  [[nodiscard]] std::string explanation() const;
};

/// For the request of this event, or for the end. `keeps_streams_apart` says whether a segment serves only
/// its own stream, and `is_asleep` which pools were.
[[nodiscard]] Shortfall shortfall_at(const Trace& trace, const Layout& layout, std::size_t event,
                                     std::optional<std::size_t> capacity, bool keeps_streams_apart,
                                     const std::vector<bool>& is_asleep);

}  // namespace berth::bench
