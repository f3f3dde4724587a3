#pragma once

#include <string_view>

#include "bench/trace/output_file.hpp"
#include "bench/trace/trace.hpp"

namespace berth::bench {

/// Writes Berth's CSV, with all that is known of the recorded run.
void write_csv(const Trace& trace, Output& output);

/// Writes a PyTorch memory snapshot, with the blocks where `layout` has them. If that is from a replay,
/// `simulated_policy` names it. A block that moves is written as a free and an allocation.
void write_snapshot(const Trace& trace, const Layout& layout, std::string_view simulated_policy,
                    Output& output);

}  // namespace berth::bench
