#pragma once

#include <cstddef>
#include <optional>

#include "bench/trace/input_file.hpp"
#include "bench/trace/trace.hpp"

namespace berth::bench {

/// Reads one device of a Chrome trace from PyTorch's profiler: by default the accelerator with the most
/// events, or with none the CPU. Throws `TraceError`.
[[nodiscard]] Trace read_profile(InputFile& input, std::optional<std::size_t> device);

}  // namespace berth::bench
