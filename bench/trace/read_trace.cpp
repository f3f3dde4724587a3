#include "bench/trace/read_trace.hpp"

#include <algorithm>
#include <array>
#include <cstring>
#include <filesystem>
#include <string_view>

#include <berth/size.hpp>

#include "bench/trace/input_file.hpp"
#include "bench/trace/readers.hpp"
#include "bench/trace/static_instance.hpp"
#include "core/internal/text.hpp"

namespace berth::bench {
namespace {

/// Files that people bring by mistake, by their first bytes, and what to say of each.
constexpr std::array<std::pair<std::string_view, std::string_view>, 9> strangers{{
    {"version https://git-lfs", "it is a Git LFS pointer, not the trace; fetch that with 'git lfs pull'"},
    {"PK\x03\x04",
     "it is a zip archive, such as a workbook or the output of torch.save; export or unpack the trace"},
    {"\x1f\x8b", "it is gzipped twice; unzip it once"},
    {"\x28\xb5\x2f\xfd", "it is compressed with Zstandard; unpack it, or use gzip"},
    {"\xfd"
     "7zXZ",
     "it is compressed with xz; unpack it, or use gzip"},
    {"BZh", "it is compressed with bzip2; unpack it, or use gzip"},
    {"(dp", "it is a pickle of protocol 0; save it with protocol 2 or later"},
    {"}q", "it is a pickle of protocol 1; save it with protocol 2 or later"},
    {"<!DOCTYPE", "it is a web page; download the raw file"},
}};

/// A title above a CSV header may start with a bracket too.
bool looks_like_json(std::string_view head) {
  std::string marks(head);
  for (const char blank : {' ', '\t', '\r', '\n'}) std::erase(marks, blank);
  return marks.starts_with("{\"") || marks.starts_with("{}") || marks.starts_with("[{") ||
         marks.starts_with("[]");
}

using Input = std::variant<Trace, StaticInstance>;

Input read_csv(InputFile& input) try {
  detail::CsvTable table(input, {berth_columns(), rmm_columns(), static_columns()});
  if (table.format() == 2) return read_static_instance(table);
  return table.format() == 0 ? read_berth_csv(table) : read_rmm_log(table);
} catch (const NotATrace& error) {
  throw NotATrace(std::string("it is no PyTorch snapshot or profile, and ") + error.what());
}

Input read_any(InputFile& input, std::optional<std::size_t> device) {
  const std::string_view head = input.peek(256);
  if (head.empty()) throw TraceError("it is empty");
  if (head.starts_with('\x80')) return read_snapshot(input, device);
  for (const auto& [magic, explanation] : strangers) {
    if (head.starts_with(magic)) throw TraceError(std::string(explanation));
  }
  input.read_as_text();
  if (looks_like_json(input.peek(256))) return read_profile(input, device);
  Input table = read_csv(input);
  if (device.value_or(0) != 0) throw TraceError("a CSV trace has one device, so there is no other to choose");
  return table;
}

Trace with_allocations(Trace trace) {
  if (trace.allocations != 0) return trace;
  if (trace.failures.empty()) throw TraceError("it has no allocations");
  throw TraceError("it has no allocations to replay: its very first request, for " +
                   format_size(trace.events[trace.failures.front().event].bytes) + ", ran out of memory");
}

template <class Finish>
auto read_file(const std::string& path, const ReadOptions& options, Finish finish) {
  try {
    InputFile input(path, options.progress);
    return finish(read_any(input, options.device));
  } catch (const NotATrace& error) {
    throw NotATrace(detail::printable(path) + ": " + error.what());
  } catch (const TraceError& error) {
    throw TraceError(detail::printable(path) + ": " + error.what());
  }
}

}  // namespace

Trace read_trace(const std::string& path, const ReadOptions& options) {
  return read_file(path, options, [](Input input) {
    Trace* const trace = std::get_if<Trace>(&input);
    return with_allocations(trace != nullptr ? std::move(*trace) : trace_of(std::get<StaticInstance>(input)));
  });
}

std::variant<Trace, StaticInstance> read_trace_or_instance(const std::string& path,
                                                           const ReadOptions& options) {
  return read_file(path, options, [](Input input) -> Input {
    if (Trace* const trace = std::get_if<Trace>(&input)) return with_allocations(std::move(*trace));
    if (std::get<StaticInstance>(input).buffers.empty()) throw TraceError("it has no buffers");
    return input;
  });
}

std::vector<std::string> files_in(const std::string& folder) {
  std::vector<std::string> paths;
  std::error_code failure;
  for (const std::filesystem::directory_entry& entry : std::filesystem::directory_iterator(folder, failure)) {
    std::error_code is_broken;  // Such a link is listed, so that reading it says why.
    if (!entry.path().filename().string().starts_with('.') && (entry.is_regular_file(is_broken) || is_broken))
      paths.push_back(entry.path().string());
  }
  if (failure) throw TraceError(detail::printable(folder) + ": cannot list it: " + failure.message());
  if (paths.empty())
    throw TraceError(detail::printable(folder) +
                     ": the folder has no files; those in folders below it are not read");
  std::sort(paths.begin(), paths.end(), [](const std::string& one, const std::string& other) {
    return strverscmp(one.c_str(), other.c_str()) < 0;
  });
  return paths;
}

}  // namespace berth::bench
