#pragma once

#include "api/csv/table.hpp"
#include "bench/trace/trace.hpp"

namespace berth::bench {

[[nodiscard]] detail::CsvColumns rmm_columns();

/// Reads the log of RMM's `logging_resource_adaptor` from a table of those columns. Throws `TraceError`.
[[nodiscard]] Trace read_rmm_log(detail::CsvTable& table);

}  // namespace berth::bench
