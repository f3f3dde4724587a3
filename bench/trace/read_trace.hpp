#pragma once

#include <cstddef>
#include <optional>
#include <string>

#include "bench/trace/trace.hpp"

namespace berth::bench {

struct ReadOptions {
  std::optional<std::size_t> device{};  ///< By default the busiest.
  ProgressCallback progress{};
};

/// Reads a trace in any known format, plain or gzipped, told apart by content.
/// Throws `TraceError`, whose message starts with the path.
[[nodiscard]] Trace read_trace(const std::string& path, const ReadOptions& options = {});

}  // namespace berth::bench
