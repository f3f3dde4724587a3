#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "bench/trace/input_file.hpp"

namespace berth::bench {

/// What matters here in a Chrome trace from PyTorch's profiler, in the order of the file.
struct ProfileScan {
  /// An event named "[memory]" or "[OutOfMemory]".
  struct Memory {
    double time = 0;
    std::optional<std::uint64_t> address;
    std::optional<std::int64_t> total_allocated;
    std::int64_t total_reserved = 0;
    std::int64_t bytes = 0;  ///< Negative for a free.
    std::int64_t device_type = 0;
    std::int64_t device_id = 0;
    std::uint32_t thread = 0;
    bool has_failed = false;
  };

  /// An operator, or a Python function.
  struct Span {
    double begin = 0;
    double end = 0;
    std::uint32_t thread = 0;
    std::uint32_t frame = 0;  ///< Indexes `frames`.
  };

  struct Card {
    std::string name;
    std::optional<std::size_t> bytes;
  };

  std::vector<Memory> memory;
  std::vector<Span> spans;
  std::vector<Frame> frames;
  std::map<std::size_t, Card> cards;  ///< By device.
  std::vector<double> step_ends;
  std::size_t broken_events = 0;  ///< They are not valid JSON, and are not about memory.
  bool has_events = false;
  bool is_cut_short = false;
};

/// Reads the JSON as a stream, and keeps only the above. Throws `TraceError`, with the offset.
[[nodiscard]] ProfileScan scan_profile(InputFile& input);

}  // namespace berth::bench
