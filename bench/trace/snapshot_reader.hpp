#pragma once

#include <cstddef>
#include <optional>

#include "bench/trace/input_file.hpp"
#include "bench/trace/trace.hpp"

namespace berth::bench {

/// Reads one device of a PyTorch memory snapshot: by default, the one with the most allocations.
/// Throws `TraceError`.
[[nodiscard]] Trace read_snapshot(InputFile& input, std::optional<std::size_t> device);

}  // namespace berth::bench
