#pragma once

#include "bench/trace/csv_table.hpp"
#include "bench/trace/trace.hpp"

namespace berth::bench {

[[nodiscard]] CsvColumns berth_columns();

/// Reads Berth's own format from a table of those columns. Throws `TraceError`.
[[nodiscard]] Trace read_berth_csv(CsvTable& table);

}  // namespace berth::bench
