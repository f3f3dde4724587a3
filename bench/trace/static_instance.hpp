#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <vector>

#include <berth/plan.hpp>

#include "api/csv/table.hpp"
#include "bench/trace/trace.hpp"

namespace berth::bench {

/// Buffers with known lifetimes, and the table that they stand in.
struct StaticInstance {
  std::vector<PlanBuffer> buffers;
  std::vector<std::string> ids;
  std::vector<std::string> header;
  std::vector<std::vector<std::string>> rows;  ///< As wide as the header.
  char separator = ',';
  std::vector<std::optional<std::size_t>> fixed_offsets{};  ///< For each buffer, or empty if none has one.
  std::vector<std::string> warnings{};
};

[[nodiscard]] detail::CsvColumns static_columns();

/// Reads a table of those columns. Throws `TraceError` for a repeated id, a reversed lifetime, or sizes that
/// overflow.
[[nodiscard]] StaticInstance read_static_instance(detail::CsvTable& table);

/// The buffers' births and deaths in order of time, deaths first. Throws `TraceError` if too much is live.
[[nodiscard]] Trace trace_of(const StaticInstance& instance);
/// A buffer for each block, whose times count events. Sizes are rounded up to `alignment`, as an allocator's
/// are.
[[nodiscard]] StaticInstance instance_of(const Trace& trace, std::size_t alignment);

}  // namespace berth::bench
