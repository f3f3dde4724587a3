#include "bench/trace/static_instance.hpp"

#include <algorithm>
#include <tuple>
#include <unordered_map>

#include <berth/size.hpp>

#include "api/csv/fields.hpp"
#include "bench/trace/lifetimes.hpp"
#include "bench/trace/trace_builder.hpp"
#include "core/internal/text.hpp"

namespace berth::bench {

detail::CsvColumns static_columns() { return {{"id", "lower", "upper", "size"}, {"alignment", "offset"}}; }

StaticInstance read_static_instance(detail::CsvTable& table) {
  enum Column : std::size_t { id, lower, upper, size, alignment, offset };
  constexpr std::size_t most_bytes = 1ULL << 62U;
  StaticInstance instance{{}, {}, table.header(), {}, table.separator()};
  std::unordered_map<std::string, std::size_t> lines;
  std::size_t total_size = 0;
  detail::SizeSum sizes;
  table.for_each_row([&] {
    if (sizes.is_repeated_by(table, size)) {
      return instance.warnings.push_back(
          "line " + std::to_string(table.line()) +
          " is passed over as the total of those above it; if it is a buffer, rename it");
    }
    const std::string name(detail::parse_text(table[id]));
    if (lines.size() > 1 &&
        (table.says_total() || (table.may_say_total() && table.number(size) == total_size))) {
      instance.warnings.push_back("line " + std::to_string(table.line()) + " counts as a buffer named " +
                                  detail::quote(name) + "; if it is a total, delete it");
    }
    const PlanBuffer buffer{table.number(lower), table.number(upper), table.number(size),
                            std::max<std::size_t>(table.number_or(alignment, 1), 1)};
    if (name.empty()) throw TraceError("id is empty");
    if (const auto [earlier, is_new] = lines.emplace(name, table.line()); !is_new)
      throw TraceError("the id " + detail::quote(name) + " is repeated from line " +
                       std::to_string(earlier->second));
    if (buffer.upper < buffer.lower) {
      throw TraceError("the lifetime of " + detail::quote(name) + " is reversed: lower is " +
                       std::to_string(buffer.lower) + " and upper is " + std::to_string(buffer.upper));
    }
    if (buffer.size > most_bytes - total_size)
      throw TraceError("with the size of " + detail::quote(name) + ", the sizes overflow 2^62 bytes in all");
    total_size += buffer.size;
    instance.buffers.push_back(buffer);
    // TensorFlow Lite's planners write -1 for a buffer that they leave open.
    const bool is_fixed = !table[offset].empty() && table[offset] != "-1" && table[offset] != "-1.0";
    instance.fixed_offsets.push_back(is_fixed ? std::optional(table.number(offset)) : std::nullopt);
    if (instance.fixed_offsets.back() > most_bytes) throw TraceError("offset is above 2^62");
    instance.ids.push_back(name);
    instance.rows.emplace_back(table.fields()).resize(instance.header.size());
  });
  if (std::ranges::none_of(instance.fixed_offsets, [](auto& one) { return one.has_value(); }))
    instance.fixed_offsets.clear();
  return instance;
}

StaticInstance instance_of(const Trace& trace, std::size_t alignment) {
  StaticInstance instance{{}, {}, {"id", "lower", "upper", "size", "alignment"}, {}};
  for (const Lifetime& block : lifetimes_of(trace)) {
    if (block.bytes == 0) continue;
    const PlanBuffer& buffer = instance.buffers.emplace_back(
        PlanBuffer{block.born, block.died, align_up(block.bytes, alignment),
                   std::max(alignment, std::size_t{1} << block.alignment_log2)});
    instance.ids.push_back(std::to_string(instance.ids.size()));
    instance.rows.push_back({instance.ids.back(), std::to_string(buffer.lower), std::to_string(buffer.upper),
                             std::to_string(buffer.size), std::to_string(buffer.alignment)});
  }
  return instance;
}

Trace trace_of(const StaticInstance& instance) {
  const std::vector<PlanBuffer>& buffers = instance.buffers;
  std::vector<std::tuple<std::uint64_t, bool, std::size_t>> changes;
  for (std::size_t index = 0; index < buffers.size(); ++index) {
    if (buffers[index].lower == buffers[index].upper) continue;
    changes.emplace_back(buffers[index].lower, true, index);
    changes.emplace_back(buffers[index].upper, false, index);
  }
  std::sort(changes.begin(), changes.end());
  TraceBuilder builder;
  for (const std::string& warning : instance.warnings) builder.warn(warning);
  for (const auto& [time, is_birth, index] : changes) {
    const PlanBuffer& buffer = buffers[index];
    // An allocator's alignments are powers of two.
    const std::size_t alignment = std::min(buffer.alignment & (~buffer.alignment + 1), 1_GiB);
    try {
      is_birth ? builder.allocate(index, buffer.size, 0, alignment) : builder.free(index);
    } catch (const TraceError& error) {
      throw TraceError("buffer " + detail::quote(instance.ids[index]) + ": " + error.what());
    }
  }
  return std::move(builder).finish(std::string(static_format));
}

}  // namespace berth::bench
