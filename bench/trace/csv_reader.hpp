#pragma once

#include "api/csv/table.hpp"
#include "bench/trace/trace.hpp"

namespace berth::bench {

[[nodiscard]] detail::CsvColumns berth_columns();

/// Reads Berth's own format from a table of those columns. Throws `TraceError`.
[[nodiscard]] Trace read_berth_csv(detail::CsvTable& table);

}  // namespace berth::bench
