#pragma once

#include <cstddef>
#include <cstdint>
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

  /// An operator, or a Python function outside PyTorch.
  struct Span {
    double begin = 0;
    double end = 0;
    std::uint32_t thread = 0;
    std::uint32_t name = 0;  ///< Indexes `names`.
    bool is_python = false;
  };

  std::vector<Memory> memory;
  std::vector<Span> spans;
  std::vector<std::string> names;
  std::vector<double> step_ends;
  bool has_events = false;
  bool is_cut_short = false;
};

/// Reads the JSON as a stream, and keeps only the above. Throws `TraceError`, with the offset.
[[nodiscard]] ProfileScan scan_profile(InputFile& input);

}  // namespace berth::bench
