#include "api/abi/plugin_calls.hpp"

#include <algorithm>
#include <array>

#include "core/internal/failure_note.hpp"
#include "core/internal/text.hpp"

namespace berth::detail {
namespace {

static_assert(static_cast<int>(OptionType::size) == BERTH_OPTION_SIZE &&
              static_cast<int>(OptionType::count) == BERTH_OPTION_COUNT &&
              static_cast<int>(OptionType::flag) == BERTH_OPTION_FLAG &&
              static_cast<int>(OptionType::choice) == BERTH_OPTION_CHOICE &&
              static_cast<int>(OptionType::text) == BERTH_OPTION_TEXT);

/// A failure on its way through a plugin.
struct PassingFailure {
  FailureNote note;
  bool is_berths = false;  ///< Its message is whole, and is not about the plugin.
};

thread_local PassingFailure passing_failure;

/// The others would say that the caller did something wrong with a block.
bool may_come_from_plugin(ErrorCode code) {
  constexpr std::array codes{
      ErrorCode::invalid_argument, ErrorCode::invalid_spec, ErrorCode::unsupported,
      ErrorCode::unavailable,      ErrorCode::file_failure, ErrorCode::backend_failure,
      ErrorCode::device_lost,      ErrorCode::forked,       ErrorCode::capture_unsupported};
  return std::find(codes.begin(), codes.end(), code) != codes.end();
}

}  // namespace

void throw_bad_table(const std::string& fault) { throw Error(ErrorCode::plugin_invalid, fault); }

std::vector<OptionInfo> read_option_table(const berth_option* options, std::size_t count) {
  if (options == nullptr && count != 0) throw_bad_table("a table has an option_count, but no options");
  std::vector<OptionInfo> declared;
  for (const berth_option& option : std::span(options, count)) {
    if (option.type > BERTH_OPTION_TEXT)
      throw_bad_table("option " + quote(text_or_empty(option.name)) + " has no known type");
    declared.push_back({.name = text_or_empty(option.name),
                        .type = static_cast<OptionType>(option.type),
                        .default_value = text_or_empty(option.default_value),
                        .help = printable(text_or_empty(option.help)),
                        .minimum = option.minimum});
    for (const char* const* choice = option.choices; choice != nullptr && *choice != nullptr; ++choice)
      declared.back().choices.emplace_back(*choice);
  }
  return declared;
}

std::vector<berth_option_value> option_values(std::span<const OptionInfo> declared, const Options& options) {
  const std::vector<std::string> names = names_of(declared);
  std::vector<berth_option_value> values;
  for (const OptionInfo& option : declared)
    values.push_back({option.name.c_str(), static_cast<std::uint64_t>(option.type), nullptr, 0});
  for (const auto& [name, value] : options.values()) {
    const auto index = static_cast<std::size_t>(std::find(names.begin(), names.end(), name) - names.begin());
    (index < names.size() ? values[index] : values.emplace_back()) = {
        name.c_str(), static_cast<std::uint64_t>(value.type), value.text.c_str(), value.number};
  }
  return values;
}

berth_status note_plugin_failure(berth_status status, const char* message) noexcept {
  passing_failure.note.set(static_cast<ErrorCode>(status), message != nullptr ? message : "");
  passing_failure.is_berths = false;
  return status;
}

berth_status pass_failure_to_plugin() noexcept {
  passing_failure.note.set_from_current_exception(ErrorCode::backend_failure);
  passing_failure.is_berths = true;
  return passing_failure.note.code;
}

void throw_plugin_failure(berth_status status, const std::string& title, ErrorCode own) {
  const PassingFailure failure = std::exchange(passing_failure, {});
  const auto code = static_cast<ErrorCode>(status);
  const bool is_described = failure.note.code == status;
  const bool is_berths = is_described && failure.is_berths;
  std::string message = printable(failure.note.message.data());
  if (!is_berths)
    message = title + " failed: " +
              (is_described ? message
                            : "it returned the status " + std::to_string(status) + " (" +
                                  berth_status_name(status) + ")");
  if (code == ErrorCode::out_of_memory) throw OutOfMemory(message);
  throw Error(is_berths || may_come_from_plugin(code) ? code : own, message,
              {is_berths ? failure.note.driver_code : 0});
}

}  // namespace berth::detail
