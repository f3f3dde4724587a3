#pragma once

#include <string_view>

#include "bench/trace/output_file.hpp"
#include "bench/trace/trace.hpp"

namespace berth::bench {

/// Writes a PyTorch memory snapshot, with the blocks where `layout` has them. If that is from a replay,
/// `simulated_policy` names it. A block that moves is written as a free and an allocation.
void write_snapshot(const Trace& trace, const Layout& layout, std::string_view simulated_policy,
                    Output& output);

}  // namespace berth::bench
