#pragma once

#include <cstddef>
#include <optional>

#include "api/csv/table.hpp"
#include "bench/trace/input_file.hpp"
#include "bench/trace/trace.hpp"
#include "core/internal/text.hpp"

// The reader of each format. All throw `TraceError`.

namespace berth::bench {

/// Throws unless it is one of the keys of `devices`.
template <class Map>
void require_device(std::size_t wanted, const Map& devices) {
  if (devices.contains(wanted)) return;
  const auto name = [](std::size_t device) { return device == cpu_device ? "cpu" : std::to_string(device); };
  std::vector<std::string> names;
  for (auto entry = devices.begin(); entry != devices.end() && names.size() < 64; ++entry)
    names.push_back(name(entry->first));
  throw TraceError("device " + name(wanted) + " has no events; these have: " + detail::join(names));
}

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
