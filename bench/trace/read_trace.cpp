#include "bench/trace/read_trace.hpp"

#include <array>
#include <string_view>

#include "bench/trace/csv_reader.hpp"
#include "bench/trace/snapshot_reader.hpp"
#include "core/src/text.hpp"

namespace berth::bench {
namespace {

struct KnownStranger {
  std::string_view magic;
  std::string_view explanation;
};

/// Files that people bring by mistake, by their first bytes.
constexpr std::array<KnownStranger, 11> strangers{{
    {"version https://git-lfs", "it is a Git LFS pointer, not the trace; fetch that with 'git lfs pull'"},
    {"PK\x03\x04",
     "it is a zip archive, such as a workbook or the output of torch.save; export or unpack the trace"},
    {"\x1f\x8b", "it is gzipped twice; unzip it once"},
    {"\x28\xb5\x2f\xfd", "it is compressed with Zstandard; unpack it, or use gzip"},
    {"\xfd"
     "7zXZ",
     "it is compressed with xz; unpack it, or use gzip"},
    {"BZh", "it is compressed with bzip2; unpack it, or use gzip"},
    {"\xff\xfe", "it is UTF-16 text; save it as UTF-8"},
    {"\xfe\xff", "it is UTF-16 text; save it as UTF-8"},
    {"(dp", "it is a pickle of protocol 0; save it with protocol 2 or later"},
    {"}q", "it is a pickle of protocol 1; save it with protocol 2 or later"},
    {"<!DOCTYPE", "it is a web page; download the raw file"},
}};

Trace read_any(InputFile& input, std::optional<std::size_t> device) {
  const std::string_view head = input.peek(256);
  if (head.empty()) throw TraceError("it is empty");
  if (head.starts_with('\x80')) return read_snapshot(input, device);
  for (const auto& [magic, explanation] : strangers) {
    if (head.starts_with(magic)) throw TraceError(std::string(explanation));
  }
  const std::size_t first = head.find_first_not_of(" \t\r\n");
  if (first != std::string_view::npos && (head[first] == '{' || head[first] == '[')) {
    throw TraceError(
        "it is JSON, such as a profiler trace; Berth reads PyTorch memory snapshots and its own CSV");
  }
  Trace trace = read_csv_trace(input);
  if (device.value_or(0) != 0)
    throw TraceError("a CSV trace has one device, so there is no device " + std::to_string(*device));
  return trace;
}

}  // namespace

Trace read_trace(const std::string& path, const ReadOptions& options) {
  try {
    InputFile input(path == "-" ? "/dev/stdin" : path, options.progress);
    Trace trace = read_any(input, options.device);
    if (trace.allocations == 0) throw TraceError("it has no allocations");
    return trace;
  } catch (const TraceError& error) {
    throw TraceError(detail::printable(path) + ": " + error.what());
  }
}

}  // namespace berth::bench
