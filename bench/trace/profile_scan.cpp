#include "bench/trace/profile_scan.hpp"

#include <rapidjson/error/en.h>
#include <rapidjson/reader.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <unordered_map>
#include <utility>

#include "bench/trace/profile_stream.hpp"
#include "core/internal/text.hpp"

// NOLINTBEGIN(readability-identifier-naming): RapidJSON chooses the names of a handler's members.

namespace berth::bench {
namespace {

/// A profile nests 6 deep. The parser recurses, so this bounds its stack.
constexpr std::size_t most_json_depth = 100;

using Numbering = std::unordered_map<std::string, std::uint32_t>;

/// Numbers each text in the order of first sight.
std::uint32_t number_of(const std::string& text, Numbering& numbers) {
  return numbers.try_emplace(text, static_cast<std::uint32_t>(numbers.size())).first->second;
}

/// Events are the objects in "traceEvents", or in a bare list. Values come as text, and few are converted.
class ProfileHandler : public rapidjson::BaseReaderHandler<rapidjson::UTF8<>, ProfileHandler> {
 public:
  explicit ProfileHandler(ProfileScan& scan) noexcept : scan_(scan) {}

  /// Makes it expect one whole event.
  void restart() noexcept {
    depth_ = 2;
    event_depth_ = 3;
    is_at_cards_ = false;
  }
  [[nodiscard]] bool is_in_memory_event() const noexcept {
    return depth_ >= event_depth_ && (is_memory(values_[name]) || !values_[device_type].empty());
  }

  bool StartObject() {
    descend();
    if (depth_ == event_depth_) {
      for (std::string& value : values_) value.clear();
    }
    return true;
  }

  bool EndObject(rapidjson::SizeType /*members*/) {
    if (depth_-- == event_depth_) is_at_cards_ ? end_card() : end_event();
    return true;
  }

  bool StartArray() {
    if (depth_ == 0 || (depth_ == 1 && (is_at_events_ || is_at_cards_))) event_depth_ = depth_ + 2;
    descend();
    return true;
  }

  bool EndArray(rapidjson::SizeType /*items*/) {
    if (depth_-- == event_depth_ - 1) event_depth_ = outside_events;
    return true;
  }

  bool Key(const char* text, rapidjson::SizeType length, bool /*copy*/) {
    const std::string_view key(text, length);
    if (depth_ == 1) is_at_events_ = key == "traceEvents";
    if (depth_ == 1) is_at_cards_ = key == "deviceProperties";
    if (depth_ == event_depth_) is_at_arguments_ = key == "args";
    const bool is_wanted = depth_ == event_depth_ || (depth_ == event_depth_ + 1 && is_at_arguments_);
    const auto* const first = keys.begin() + (depth_ == event_depth_ ? 0 : first_argument);
    const auto* const last = depth_ == event_depth_ ? keys.begin() + first_argument : keys.end();
    const auto* const found = is_wanted ? std::find(first, last, key) : last;
    value_ = found != last ? &values_[static_cast<std::size_t>(found - keys.begin())] : nullptr;
    return true;
  }

  /// Numbers come here too.
  bool String(const char* text, rapidjson::SizeType length, bool /*copy*/) {
    if (value_ != nullptr) std::exchange(value_, nullptr)->assign(text, length);
    return true;
  }

 private:
  enum Field : std::size_t {
    name,
    category,
    thread,
    time,
    duration,
    card,
    card_bytes,
    bytes,
    address,
    device_type,
    device_id,
    allocated,
    reserved
  };
  static constexpr std::size_t first_argument = bytes;
  static constexpr std::array<std::string_view, 13> keys{
      "name",           "cat",   "tid",  "ts",          "dur",       "id",
      "totalGlobalMem", "Bytes", "Addr", "Device Type", "Device Id", "Total Allocated",
      "Total Reserved"};
  static constexpr std::size_t outside_events = 2 * most_json_depth;

  void descend() {
    value_ = nullptr;
    if (++depth_ > most_json_depth)
      throw TraceError("the JSON nests deeper than the limit of " + std::to_string(most_json_depth));
  }

  template <class Number>
  [[nodiscard]] std::optional<Number> find(Field field) const {
    std::string_view text = values_[field];
    if (text.ends_with(".0")) text.remove_suffix(2);  // A table library has written it.
    const std::optional<Number> number = detail::number_in<Number>(text);
    return number && std::isfinite(static_cast<double>(*number)) ? number : std::nullopt;
  }

  template <class Number>
  [[nodiscard]] Number require(Field field) const {
    if (const std::optional<Number> number = find<Number>(field)) return *number;
    throw TraceError(
        detail::quote(keys[field]) + " of a memory event is " +
        (values_[field].empty() ? "missing" : detail::quote(values_[field]) + ", not a number of its kind"));
  }

  /// Sums and differences of these must not overflow.
  [[nodiscard]] std::int64_t require_size(Field field) const {
    const auto size = require<std::int64_t>(field);
    if (size > -(std::int64_t{1} << 56U) && size < std::int64_t{1} << 56U) return size;
    throw TraceError(detail::quote(keys[field]) + " of a memory event is too large");
  }

  [[nodiscard]] static bool is_memory(const std::string& title) noexcept {
    return title == "[memory]" || title == "[OutOfMemory]";
  }

  void end_card() {
    if (const std::optional<std::size_t> device = find<std::size_t>(card))
      scan_.cards[*device] = {values_[name], find<std::size_t>(card_bytes)};
  }

  [[nodiscard]] std::optional<std::uint32_t> frame_named(const std::string& title, bool is_python) {
    const auto [entry, is_new] = frames_.try_emplace(title);
    if (!is_new) return entry->second;
    std::string_view operation = title;
    for (const std::string_view prefix : {"autograd::engine::evaluate_function: ", "aten::"}) {
      if (operation.starts_with(prefix)) operation.remove_prefix(prefix.size());
    }
    std::optional<Frame> frame = is_python ? Frame::parse_profiled(title) : Frame::at("", 0, operation);
    if (!frame) return std::nullopt;
    scan_.frames.push_back(std::move(*frame));
    return entry->second = static_cast<std::uint32_t>(scan_.frames.size() - 1);
  }

  void end_event() {
    scan_.has_events = true;
    const std::string& title = values_[name];
    const std::string& kind = values_[category];
    if (is_memory(title)) return add_memory(title != "[memory]");
    const std::optional<double> begin = find<double>(time);
    const std::optional<double> length = find<double>(duration);
    if (!begin || !length) return;
    const bool is_python = kind == "python_function";
    if (title.starts_with("ProfilerStep#")) {
      if (!kind.starts_with("gpu")) scan_.step_ends.push_back(*begin + *length);
    } else if (is_python || kind == "cpu_op" || kind == "Operator") {
      if (const std::optional<std::uint32_t> frame = frame_named(title, is_python))
        scan_.spans.push_back({*begin, *begin + *length, number_of(values_[thread], threads_), *frame});
    }
  }

  void add_memory(bool has_failed) {
    ProfileScan::Memory event;
    event.time = require<double>(time);
    event.bytes = require_size(bytes);
    // An address may have been written as a signed number.
    if (!values_[address].empty())
      event.address = values_[address][0] == '-' ? static_cast<std::uint64_t>(require<std::int64_t>(address))
                                                 : require<std::uint64_t>(address);
    if (!values_[allocated].empty()) event.total_allocated = require_size(allocated);
    if (!values_[reserved].empty()) event.total_reserved = require_size(reserved);
    event.device_type = require<std::int64_t>(device_type);
    event.device_id = require<std::int64_t>(device_id);
    event.thread = number_of(values_[thread], threads_);
    event.has_failed = has_failed;
    scan_.memory.push_back(event);
  }

  ProfileScan& scan_;
  std::size_t depth_ = 0;
  std::size_t event_depth_ = outside_events;
  bool is_at_events_ = false;
  bool is_at_cards_ = false;
  bool is_at_arguments_ = false;
  std::array<std::string, keys.size()> values_;
  std::string* value_ = nullptr;
  Numbering threads_;
  std::unordered_map<std::string, std::optional<std::uint32_t>> frames_;  ///< None for what is no frame.
};

rapidjson::ParseResult parse_one_value(ProfileStream& stream, ProfileHandler& handler) {
  constexpr unsigned flags = rapidjson::kParseNumbersAsStringsFlag | rapidjson::kParseTrailingCommasFlag |
                             rapidjson::kParseNanAndInfFlag | rapidjson::kParseStopWhenDoneFlag;
  return rapidjson::Reader().Parse<flags>(stream, handler);
}

[[noreturn]] void refuse_damage(rapidjson::ParseResult error) {
  throw TraceError("the JSON is damaged; export it again. " +
                   std::string(rapidjson::GetParseError_En(error.Code())));
}

/// PyTorch writes names as they are, with any quotes and backslashes. So after a first error, the events are
/// read one by one, and those that are broken are passed over.
void read_past_errors(ProfileStream& stream, ProfileHandler& handler, rapidjson::ParseResult error,
                      ProfileScan& scan) {
  char last = ' ';
  for (rapidjson::ParseResult result = error; !stream.has_ended();
       result = parse_one_value(stream, handler)) {
    if (result.IsError()) {
      ++scan.broken_events;
      if (handler.is_in_memory_event()) refuse_damage(error = result);
    }
    if (!stream.skip_to_next_event(last)) refuse_damage(error);
    if (stream.has_ended()) break;
    handler.restart();
    last = ' ';
  }
  if (scan.memory.empty() && !scan.has_events) refuse_damage(error);
  scan.is_cut_short = last != '}' && last != ']';
}

}  // namespace

ProfileScan scan_profile(InputFile& input) {
  ProfileScan scan;
  ProfileHandler handler(scan);
  ProfileStream stream(input);
  try {
    const rapidjson::ParseResult result = parse_one_value(stream, handler);
    scan.is_cut_short = result.IsError() && stream.has_ended();
    if (result.IsError() && !stream.has_ended()) read_past_errors(stream, handler, result, scan);
    rapidjson::SkipWhitespace(stream);
    // A quote and a brace in the user's metadata close the whole object too soon.
    if (!scan.has_events && stream.Peek() == '"')
      read_past_errors(stream, handler, {rapidjson::kParseErrorDocumentRootNotSingular, stream.Tell()}, scan);
    if (!stream.has_ended() && !scan.has_events)
      throw NotATrace("it has a JSON value on each line, as a log of Umpire does. " +
                      std::string(known_formats));
    if (!stream.has_ended())
      throw TraceError("more follows the end of the profile; keep each in a file of its own");
  } catch (const NotATrace&) {
    throw;
  } catch (const TraceError& error) {
    throw TraceError("offset " + std::to_string(stream.Tell()) + ": " + error.what());
  }
  return scan;
}

}  // namespace berth::bench

// NOLINTEND(readability-identifier-naming)
