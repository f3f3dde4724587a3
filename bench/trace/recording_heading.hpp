#pragma once

#include <optional>
#include <span>
#include <string>

#include "bench/trace/trace.hpp"

namespace berth::bench {

/// Reads the `# key value` lines above the header of a CSV trace. None if they are not a recording's.
/// Throws `TraceError` for a wrong value, or a version of the format that is later than this reader.
[[nodiscard]] std::optional<Recording> read_recording_heading(std::span<const std::string> lines);

/// The lines that read back as `recording`.
[[nodiscard]] std::string heading_of(const Recording& recording);

/// What a converted file keeps of its source, in lines of the same kind.
struct KeptFacts {
  std::vector<std::string> warnings;
  std::string device_kind;
  std::size_t set_aside_bytes = 0;
  std::size_t earlier_blocks = 0;
};

[[nodiscard]] KeptFacts read_kept_facts(std::span<const std::string> lines, bool is_a_recording);
[[nodiscard]] std::string kept_facts_of(const Trace& trace);

}  // namespace berth::bench
