#include "bench/trace/recording_heading.hpp"

#include "api/csv/fields.hpp"
#include "core/internal/text.hpp"

namespace berth::bench {
namespace {

constexpr std::uint64_t latest_version = 1;
constexpr std::string_view warning_start = "# warning ";
constexpr std::string_view device_start = "# device-kind ";
constexpr std::string_view set_aside_start = "# set-aside ";
constexpr std::string_view earlier_start = "# earlier-blocks ";

/// A spreadsheet that saves the file again pads these lines with separators, and may quote them.
std::string without_padding(std::string line) {
  std::erase(line, '"');
  line.erase(line.find_last_not_of(",;|\t ") + 1);
  return std::string(detail::strip(line));
}

void read_entry(std::string_view entry, std::optional<Recording>& recording) {
  const std::size_t space = std::min(entry.find(' '), entry.size());
  const std::string key = detail::lower_case(entry.substr(0, space));
  const std::string_view value = detail::strip(entry.substr(space));
  if (key == "berth-recording") {
    const std::uint64_t version = detail::parse_number(value, "the recording's version");
    if (version > latest_version) {
      throw TraceError("it is a recording of version " + std::to_string(version) +
                       ", and this Berth reads up to " + std::to_string(latest_version) +
                       "; use a later release");
    }
    recording.emplace();
  }
  if (!recording) return;
  if (key == "backend") recording->backend = detail::printable(value);
  if (key == "alignment")
    recording->alignment = detail::checked_alignment(detail::parse_number(value, "alignment"));
  if (key == "policy") recording->policy = detail::printable(value);
  if (key == "capacity") recording->capacity = detail::parse_number(value, "capacity");
  if (key == "moves") recording->moves_blocks = detail::lower_case(value) == "on";
}

}  // namespace

std::optional<Recording> read_recording_heading(std::span<const std::string> lines) {
  std::optional<Recording> recording;
  for (std::size_t index = 0; index < lines.size(); ++index) {
    std::string line = without_padding(lines[index]);
    // A terminal's prompt may stand before it.
    if (const std::size_t start = line.find("# berth-recording"); start != std::string::npos)
      line.erase(0, start);
    try {
      if (line.starts_with('#')) read_entry(detail::strip(std::string_view(line).substr(1)), recording);
    } catch (const TraceError& error) {
      throw TraceError("line " + std::to_string(index + 1) + ": " + error.what());
    }
  }
  return recording;
}

KeptFacts read_kept_facts(std::span<const std::string> lines, bool is_a_recording) {
  KeptFacts facts;
  for (const std::string& padded : lines) {
    const std::string line = detail::printable(without_padding(padded));
    if (line.starts_with(warning_start)) facts.warnings.push_back(line.substr(warning_start.size()));
    if (line == "# moves on" && !is_a_recording)
      facts.warnings.emplace_back(
          "the line '# berth-recording 1' is missing, so the rest of the heading is ignored");
    if (line.starts_with(device_start)) facts.device_kind = line.substr(device_start.size());
    if (line.starts_with(set_aside_start))
      facts.set_aside_bytes = detail::parse_number(line.substr(set_aside_start.size()), "set-aside");
    if (line.starts_with(earlier_start))
      facts.earlier_blocks = detail::parse_number(line.substr(earlier_start.size()), "earlier-blocks");
  }
  return facts;
}

std::string kept_facts_of(const Trace& trace) {
  std::string lines;
  if (!trace.recording && !trace.device_kind.empty())
    lines += std::string(device_start) + trace.device_kind + '\n';
  if (trace.set_aside_bytes != 0)
    lines += std::string(set_aside_start) + std::to_string(trace.set_aside_bytes) + '\n';
  if (trace.earlier_blocks != 0)
    lines += std::string(earlier_start) + std::to_string(trace.earlier_blocks) + '\n';
  for (const std::string& warning : trace.warnings) {
    if (!warning.starts_with(failure_warning)) lines += std::string(warning_start) + warning + '\n';
  }
  return lines;
}

std::string heading_of(const Recording& recording) {
  return "# berth-recording " + std::to_string(latest_version) + "\n# backend " + recording.backend +
         "\n# alignment " + std::to_string(recording.alignment) + "\n# policy " + recording.policy +
         (recording.capacity ? "\n# capacity " + std::to_string(*recording.capacity) : "") + "\n# moves " +
         (recording.moves_blocks ? "on\n" : "off\n");
}

}  // namespace berth::bench
