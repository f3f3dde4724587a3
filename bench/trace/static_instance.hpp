#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "bench/trace/csv_table.hpp"
#include "bench/trace/trace.hpp"

namespace berth::bench {

/// One row of a static instance: a buffer that lives in [lower, upper).
struct StaticBuffer {
  std::string id;
  std::uint64_t lower = 0;
  std::uint64_t upper = 0;
  std::size_t size = 0;
  std::size_t alignment = 1;
};

[[nodiscard]] CsvColumns static_columns();

/// Reads a table of those columns. Throws `TraceError` for a repeated id or a reversed lifetime.
[[nodiscard]] std::vector<StaticBuffer> read_static_buffers(CsvTable& table);

/// The buffers' births and deaths in order of time, deaths first. Throws `TraceError` if sizes overflow.
[[nodiscard]] Trace trace_of(std::span<const StaticBuffer> buffers);

}  // namespace berth::bench
