#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "bench/trace/static_instance.hpp"
#include "bench/trace/trace.hpp"

namespace berth::bench {

struct ReadOptions {
  std::optional<std::size_t> device{};  ///< A number or `cpu_device`. By default the busiest.
  ProgressCallback progress{};
};

/// Reads a trace in any known format, plain or gzipped, told apart by content.
/// Throws `TraceError`, whose message starts with the path.
[[nodiscard]] Trace read_trace(const std::string& path, const ReadOptions& options = {});
/// The same, but a static instance stays one.
[[nodiscard]] std::variant<Trace, StaticInstance> read_trace_or_instance(const std::string& path,
                                                                         const ReadOptions& options = {});

/// The files in a folder that are not hidden, with rank2 before rank10. Throws `TraceError` if there is none.
[[nodiscard]] std::vector<std::string> files_in(const std::string& folder);

}  // namespace berth::bench
