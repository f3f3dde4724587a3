#include "bench/trace/static_instance.hpp"

#include <algorithm>
#include <tuple>
#include <unordered_map>

#include <berth/size.hpp>

#include "bench/trace/csv_fields.hpp"
#include "bench/trace/trace_builder.hpp"
#include "core/src/text.hpp"

namespace berth::bench {

CsvColumns static_columns() { return {{"id", "lower", "upper", "size"}, {"alignment"}}; }

std::vector<StaticBuffer> read_static_buffers(CsvTable& table) {
  enum Column : std::size_t { id, lower, upper, size, alignment };
  std::vector<StaticBuffer> buffers;
  std::unordered_map<std::string, std::size_t> lines;
  std::size_t total_size = 0;
  table.for_each_row([&] {
    StaticBuffer buffer{std::string(parse_text(table[id])), table.number(lower), table.number(upper),
                        table.number(size), std::max<std::size_t>(table.number_or(alignment, 1), 1)};
    if (buffer.id.empty()) throw TraceError("id is empty");
    if (const auto [earlier, is_new] = lines.emplace(buffer.id, table.line()); !is_new)
      throw TraceError("the id " + detail::quote(buffer.id) + " is repeated from line " +
                       std::to_string(earlier->second));
    if (buffer.upper < buffer.lower) {
      throw TraceError("the lifetime of " + detail::quote(buffer.id) + " is reversed: lower is " +
                       std::to_string(buffer.lower) + " and upper is " + std::to_string(buffer.upper));
    }
    if (detail::lower_case(buffer.id) == "total" && buffer.size == total_size && buffers.size() > 1)
      throw TraceError("the row is the total of those above it, not a buffer; remove it");
    total_size += buffer.size;
    buffers.push_back(std::move(buffer));
  });
  return buffers;
}

Trace trace_of(std::span<const StaticBuffer> buffers) {
  std::vector<std::tuple<std::uint64_t, bool, std::size_t>> changes;
  for (std::size_t index = 0; index < buffers.size(); ++index) {
    if (buffers[index].lower == buffers[index].upper) continue;
    changes.emplace_back(buffers[index].lower, true, index);
    changes.emplace_back(buffers[index].upper, false, index);
  }
  std::sort(changes.begin(), changes.end());
  TraceBuilder builder;
  for (const auto& [time, is_birth, index] : changes) {
    const StaticBuffer& buffer = buffers[index];
    // An allocator's alignments are powers of two.
    const std::size_t alignment = std::min(buffer.alignment & (~buffer.alignment + 1), 1_GiB);
    try {
      is_birth ? builder.allocate(index, buffer.size, 0, alignment) : builder.free(index);
    } catch (const TraceError& error) {
      throw TraceError("buffer " + detail::quote(buffer.id) + ": " + error.what());
    }
  }
  return std::move(builder).finish("static instance");
}

}  // namespace berth::bench
