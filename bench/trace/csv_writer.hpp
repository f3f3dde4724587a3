#pragma once

#include "bench/trace/output_file.hpp"
#include "bench/trace/trace.hpp"

namespace berth::bench {

/// Writes Berth's CSV, with all that is known of the recorded run.
void write_csv(const Trace& trace, Output& output);

}  // namespace berth::bench
