#include "bench/trace/profile_scan.hpp"

#include <rapidjson/error/en.h>
#include <rapidjson/reader.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <unordered_map>
#include <utility>

#include "bench/trace/call_site.hpp"
#include "core/internal/text.hpp"

// NOLINTBEGIN(readability-identifier-naming): RapidJSON chooses the names of a stream's and a handler's
// members.

namespace berth::bench {
namespace {

/// A profile nests 6 deep. The parser recurses, so this bounds its stack.
constexpr std::size_t most_json_depth = 100;

class JsonStream {
 public:
  using Ch = char;

  explicit JsonStream(InputFile& input) : input_(input) { refill(); }

  [[nodiscard]] char Peek() const noexcept { return *next_; }
  char Take() {
    const char letter = *next_;
    if (++next_ == end_) refill();
    return letter;
  }
  [[nodiscard]] std::size_t Tell() const noexcept {
    return input_.offset() - (has_ended_ ? 0 : static_cast<std::size_t>(end_ - next_));
  }
  [[nodiscard]] bool has_ended() const noexcept { return has_ended_; }

  // For parsing in place, which is not done.
  static char* PutBegin() noexcept { return nullptr; }
  static void Put(char /*letter*/) noexcept {}
  static std::size_t PutEnd(char* /*begin*/) noexcept { return 0; }

 private:
  [[gnu::noinline]] void refill() {
    std::string_view piece = input_.take(InputFile::window);
    has_ended_ = piece.empty();
    if (has_ended_) piece = {"\0", 1};
    next_ = piece.data();
    end_ = next_ + piece.size();
  }

  InputFile& input_;
  const char* next_ = nullptr;
  const char* end_ = nullptr;
  bool has_ended_ = false;
};

using Numbering = std::unordered_map<std::string, std::uint32_t>;

/// Numbers each text in the order of first sight.
std::uint32_t number_of(const std::string& text, Numbering& numbers) {
  return numbers.try_emplace(text, static_cast<std::uint32_t>(numbers.size())).first->second;
}

/// Events are the objects in "traceEvents", or in a bare list. Values come as text, and few are converted.
class ProfileHandler : public rapidjson::BaseReaderHandler<rapidjson::UTF8<>, ProfileHandler> {
 public:
  explicit ProfileHandler(ProfileScan& scan) noexcept : scan_(scan) {}

  bool StartObject() {
    descend();
    if (depth_ == event_depth_) {
      for (std::string& value : values_) value.clear();
    }
    return true;
  }

  bool EndObject(rapidjson::SizeType /*members*/) {
    if (depth_-- == event_depth_) end_event();
    return true;
  }

  bool StartArray() {
    if (depth_ == 0 || (depth_ == 1 && is_at_events_)) event_depth_ = depth_ + 2;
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
    bytes,
    address,
    device_type,
    device_id,
    allocated,
    reserved
  };
  static constexpr std::size_t first_argument = bytes;
  static constexpr std::array<std::string_view, 11> keys{
      "name",          "cat",  "tid",         "ts",        "dur",
      "Bytes",         "Addr", "Device Type", "Device Id", "Total Allocated",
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

  void end_event() {
    scan_.has_events = true;
    const std::string& title = values_[name];
    const std::string& kind = values_[category];
    if (title == "[memory]" || title == "[OutOfMemory]") return add_memory(title != "[memory]");
    const std::optional<double> begin = find<double>(time);
    const std::optional<double> length = find<double>(duration);
    if (!begin || !length) return;
    const bool is_python = kind == "python_function";
    if (title.starts_with("ProfilerStep#")) {
      if (!kind.starts_with("gpu")) scan_.step_ends.push_back(*begin + *length);
    } else if (is_python ? program_frame_in(title).has_value() : kind == "cpu_op" || kind == "Operator") {
      scan_.spans.push_back({*begin, *begin + *length, number_of(values_[thread], threads_),
                             number_of(title, names_), is_python});
      if (scan_.spans.back().name == scan_.names.size()) scan_.names.push_back(title);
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
  bool is_at_arguments_ = false;
  std::array<std::string, keys.size()> values_;
  std::string* value_ = nullptr;
  Numbering threads_;
  Numbering names_;
};

}  // namespace

ProfileScan scan_profile(InputFile& input) {
  constexpr unsigned flags = rapidjson::kParseNumbersAsStringsFlag | rapidjson::kParseTrailingCommasFlag |
                             rapidjson::kParseNanAndInfFlag;
  ProfileScan scan;
  ProfileHandler handler(scan);
  JsonStream stream(input);
  try {
    const rapidjson::ParseResult result = rapidjson::Reader().Parse<flags>(stream, handler);
    scan.is_cut_short = result.IsError() && stream.has_ended();
    if (!stream.has_ended()) {
      throw TraceError(
          "the JSON is damaged; export it again. " +
          std::string(rapidjson::GetParseError_En(
              result.IsError() ? result.Code() : rapidjson::kParseErrorDocumentRootNotSingular)));
    }
  } catch (const TraceError& error) {
    throw TraceError("offset " + std::to_string(stream.Tell()) + ": " + error.what());
  }
  return scan;
}

}  // namespace berth::bench

// NOLINTEND(readability-identifier-naming)
