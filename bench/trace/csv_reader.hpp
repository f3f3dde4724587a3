#pragma once

#include "bench/trace/input_file.hpp"
#include "bench/trace/trace.hpp"

namespace berth::bench {

/// Reads Berth's own format, `op,id,bytes,stream`. Throws `TraceError`.
[[nodiscard]] Trace read_csv_trace(InputFile& input);

}  // namespace berth::bench
