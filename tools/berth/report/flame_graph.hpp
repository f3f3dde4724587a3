#pragma once

#include "tools/explain/findings.hpp"
#include "tools/explain/json_value.hpp"

namespace berth::cli {

/// The stacks of what is live at the peak, as a tree in columns. Each node comes after its `caller`, and has
/// the `bytes` of each category that end in it. Node 0 is the root. Null if the trace has no stacks.
[[nodiscard]] bench::Json describe_flame_graph(const bench::Trace& trace, const bench::Findings& findings);

}  // namespace berth::cli
