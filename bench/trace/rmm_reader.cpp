#include "api/csv/fields.hpp"
#include "bench/trace/address_events.hpp"
#include "bench/trace/readers.hpp"
#include "core/internal/text.hpp"

namespace berth::bench {
namespace {

/// None for a row that says nothing: an empty block has no memory, and its address may be a live block's.
std::optional<AddressEvent> rmm_event(const detail::CsvTable& row) {
  enum Column : std::size_t { action, pointer, size, stream };
  // C's printf writes a null pointer so.
  const auto address = [&](Column column, const char* name) {
    return detail::lower_case(row[column]) == "(nil)" ? 0 : detail::parse_hex(row[column], name);
  };
  const std::string word = detail::lower_case(row[action]);
  if (word != "allocate" && word != "free" && word != "allocate failure")
    throw TraceError("action is " + detail::quote(row[action]) +
                     "; it must be allocate, free or allocate failure");

  AddressEvent event{.bytes = row.number(size), .stream = address(stream, "stream")};
  if (word == "allocate failure") return event;
  event.op = word == "free" ? Event::Op::free : Event::Op::allocate;
  event.address = address(pointer, "pointer");
  return event.address != 0 && event.bytes != 0 ? std::optional(event) : std::nullopt;
}

}  // namespace

detail::CsvColumns rmm_columns() { return {{"action", "pointer", "size", "stream"}}; }

Trace read_rmm_log(detail::CsvTable& table) {
  std::vector<AddressEvent> events;
  table.for_each_row([&] {
    if (const std::optional<AddressEvent> event = rmm_event(table)) events.push_back(*event);
  });
  TraceBuilder builder;
  add_address_events(events, 0, builder);
  Trace trace = std::move(builder).finish(std::string(rmm_format));
  trace.device_kind = "cuda";
  return trace;
}

}  // namespace berth::bench
