#include "bench/trace/read_trace.hpp"

#include <algorithm>
#include <cstring>
#include <filesystem>
#include <string_view>

#include <berth/size.hpp>

#include "bench/trace/foreign_formats.hpp"
#include "bench/trace/input_file.hpp"
#include "bench/trace/readers.hpp"
#include "bench/trace/static_instance.hpp"
#include "core/internal/text.hpp"

namespace berth::bench {
namespace {

/// A title above a CSV header may start with a bracket too.
bool looks_like_json(std::string_view head) {
  std::string marks(head);
  for (const char blank : {' ', '\t', '\r', '\n'}) std::erase(marks, blank);
  return marks.starts_with("{\"") || marks.starts_with("{}") || marks.starts_with("[{") ||
         marks.starts_with("[]") || marks.starts_with("[[");
}

using Input = std::variant<Trace, StaticInstance>;

Input read_csv(InputFile& input) {
  // Other control characters may stand in a title, and a crash may leave zeros.
  const bool is_binary = input.peek(telling_bytes).find_first_of("\1\2\3\4\5\6") != std::string_view::npos;
  try {
    detail::CsvTable table(input, {berth_columns(), rmm_columns(), static_columns()});
    if (table.format() == 2) return read_static_instance(table);
    table.read_as_a_log();
    Trace trace = table.format() == 0 ? read_berth_csv(table) : read_rmm_log(table);
    // Only a program that writes as it runs leaves half a gzip file by dying.
    const bool may_end_anywhere = trace.recording || table.format() == 1;
    if ((may_end_anywhere && input.accept_cut()) || table.is_cut_short()) {
      trace.warnings.push_back(std::string(gap_warning) + "it is cut short in line " +
                               std::to_string(table.line()) +
                               ", as by a crash. The rows before that are replayed");
    } else if (table.line_with_zeros() != 0) {
      trace.warnings.push_back(
          std::string(gap_warning) + "line " + std::to_string(table.line_with_zeros()) +
          " has zero bytes, which a crash leaves in place of rows. The other rows are replayed");
    }
    return trace;
  } catch (const NotATrace& error) {
    if (is_binary)
      throw NotATrace("it is binary data, such as a protocol buffer. " + std::string(known_formats));
    throw NotATrace(std::string("it is no PyTorch snapshot or profile, and ") + error.what());
  }
}

Input read_any(InputFile& input, std::optional<std::size_t> device) {
  const std::string_view head = input.peek(telling_bytes);
  if (head.empty()) throw TraceError("it is empty");
  refuse_foreign_format(head);
  if (head.starts_with('\x80')) return read_snapshot(input, device);
  input.read_as_text();
  if (looks_like_json(input.peek(256))) return read_profile(input, device);
  Input table = read_csv(input);
  if (device.value_or(0) != 0) throw TraceError("a CSV trace has one device, so there is no other to choose");
  return table;
}

/// A cut explains whatever else is wrong with a file.
Input read_whole(InputFile& input, std::optional<std::size_t> device) try {
  Input contents = read_any(input, device);
  input.require_no_cut();
  return contents;
} catch (const TraceError&) {
  input.require_no_cut();
  throw;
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
    return finish(read_whole(input, options.device));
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
