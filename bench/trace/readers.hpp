#pragma once

#include <cstddef>
#include <optional>

#include "api/csv/table.hpp"
#include "bench/trace/input_file.hpp"
#include "bench/trace/trace.hpp"

// The reader of each format. All throw `TraceError`.

namespace berth::bench {

[[nodiscard]] detail::CsvColumns berth_columns();

/// Reads Berth's own format from a table of those columns.
[[nodiscard]] Trace read_berth_csv(detail::CsvTable& table);

[[nodiscard]] detail::CsvColumns rmm_columns();

/// Reads the log of RMM's `logging_resource_adaptor` from a table of those columns.
[[nodiscard]] Trace read_rmm_log(detail::CsvTable& table);

/// Reads one device of a PyTorch memory snapshot: by default, the one with the most allocations.
[[nodiscard]] Trace read_snapshot(InputFile& input, std::optional<std::size_t> device);

/// Reads one device of a Chrome trace from PyTorch's profiler: by default the accelerator with the most
/// events, or with none the CPU.
[[nodiscard]] Trace read_profile(InputFile& input, std::optional<std::size_t> device);

}  // namespace berth::bench
