#include "bench/trace/csv_reader.hpp"

#include <charconv>

#include "bench/trace/csv_table.hpp"
#include "bench/trace/trace_builder.hpp"
#include "core/src/text.hpp"

namespace berth::bench {
namespace {

using detail::quote;

enum Column : std::size_t { op_column, id_column, bytes_column, stream_column };

/// Decimal, or hexadecimal after `0x`, as pointers and streams are often written.
std::uint64_t parse_number(std::string_view text, const char* column) {
  const bool is_hex = text.starts_with("0x") || text.starts_with("0X");
  const char* const end = text.data() + text.size();
  std::uint64_t number = 0;
  const auto [stop, status] = std::from_chars(text.data() + (is_hex ? 2 : 0), end, number, is_hex ? 16 : 10);
  // Data frames write whole numbers as 512.0. Three zeros could be a thousands group, so those are refused.
  const std::string_view rest(stop, end);
  if (status == std::errc() && (rest.empty() || rest == ".0" || rest == ".00")) return number;
  const std::string field = std::string(column) + " is " + (text.empty() ? "empty" : quote(text));
  if (status == std::errc::result_out_of_range) throw TraceError(field + ", which does not fit in 64 bits");
  throw TraceError(field + "; it must be a whole number, in plain digits");
}

void read_row(const CsvTable& row, TraceBuilder& builder) {
  const std::string op = detail::lower_case(row[op_column]);
  if (op == "mark") return builder.end_step();
  if (op != "alloc" && op != "free") {
    const std::vector<std::string> known{"alloc", "free", "mark"};
    throw TraceError("op is " + quote(row[op_column]) + "; it must be alloc, free or mark." +
                     detail::suggestion(op, known));
  }
  const std::uint64_t id = parse_number(row[id_column], "id");
  const auto block = [&] { return "block " + std::string(row[id_column]); };
  const std::optional<std::size_t> live_size = builder.live_size(id);
  if (op == "alloc") {
    if (live_size) throw TraceError(block() + " is allocated while it is still live");
    return builder.allocate(id, parse_number(row[bytes_column], "bytes"),
                            parse_number(row[stream_column], "stream"));
  }
  if (!live_size) throw TraceError(block() + " is freed, but is not live");
  const std::size_t bytes = row[bytes_column].empty() ? 0 : parse_number(row[bytes_column], "bytes");
  if (bytes != 0 && bytes != *live_size) {
    throw TraceError(block() + " is freed with " + std::to_string(bytes) + " bytes, but was allocated with " +
                     std::to_string(*live_size));
  }
  if (!row[stream_column].empty()) static_cast<void>(parse_number(row[stream_column], "stream"));
  builder.free(id);
}

}  // namespace

Trace read_csv_trace(InputFile& input) {
  CsvTable table(input, {"op", "id", "bytes", "stream"});
  TraceBuilder builder;
  try {
    while (table.next_row()) read_row(table, builder);
  } catch (const TraceError& error) {
    throw TraceError("line " + std::to_string(table.line()) + ": " + error.what());
  }
  return std::move(builder).finish("Berth CSV");
}

}  // namespace berth::bench
