#include <algorithm>
#include <charconv>

#include <berth/error.hpp>
#include <berth/size.hpp>
#include <berth/spec.hpp>

#include "core/internal/text.hpp"

namespace berth {
namespace {

using detail::quote;

[[noreturn]] void refuse(const std::string& message) { throw Error(ErrorCode::invalid_spec, message); }

std::uint64_t parse_count(std::string_view text) {
  std::uint64_t count = 0;
  const auto [end, status] = std::from_chars(text.data(), text.data() + text.size(), count);
  if (status == std::errc::result_out_of_range) refuse(quote(text) + " does not fit in 64 bits");
  if (status != std::errc() || end != text.data() + text.size())
    refuse(quote(text) + " is not a whole number");
  return count;
}

bool parse_flag(std::string_view text) {
  const std::string word = detail::lower_case(text);
  if (word == "on" || word == "true" || word == "yes" || word == "1") return true;
  if (word == "off" || word == "false" || word == "no" || word == "0") return false;
  refuse(quote(text) + " is neither 'on' nor 'off'");
}

const std::string& parse_choice(std::string_view text, const std::vector<std::string>& choices) {
  for (const std::string& choice : choices) {
    if (detail::lower_case(choice) == detail::lower_case(text)) return choice;
  }
  refuse(quote(text) + " is not one of: " + detail::join(choices) + "." + detail::suggestion(text, choices));
}

detail::OptionValue convert(const OptionInfo& option, const std::string& text) {
  detail::OptionValue value{option.type, text};
  switch (option.type) {
    case OptionType::size:
    case OptionType::count:
      value.number = option.type == OptionType::size ? parse_size(text) : parse_count(text);
      if (value.number < option.minimum) refuse("it must be at least " + std::to_string(option.minimum));
      break;
    case OptionType::flag:
      value.number = parse_flag(text) ? 1 : 0;
      break;
    case OptionType::choice:
      value.text = parse_choice(text, option.choices);
      break;
    case OptionType::text:
      break;
  }
  return value;
}

}  // namespace

std::string_view to_string(OptionType type) noexcept {
  // clang-format off
  switch (type) {
    case OptionType::size: return "size";
    case OptionType::count: return "count";
    case OptionType::flag: return "flag";
    case OptionType::choice: return "choice";
    case OptionType::text: break;
  }
  // clang-format on
  return "text";
}

Options::Options(const Spec& spec, std::span<const OptionInfo> declared) {
  const std::vector<std::string> names = detail::names_of(declared);
  for (const auto& [key, text] : spec.options) {
    if (std::find(names.begin(), names.end(), key) != names.end()) continue;
    refuse(quote(spec.name) + " has no option " + quote(key) + "." + detail::suggestion(key, names) +
           (names.empty() ? " It takes none." : " It takes: " + detail::join(names) + "."));
  }
  for (const OptionInfo& option : declared) {
    const std::string* const written = spec.find(option.name);
    const std::string& text = written != nullptr ? *written : option.default_value;
    if (text.empty()) continue;
    try {
      values_.emplace(option.name, convert(option, text));
    } catch (const Error& error) {
      refuse("option " + quote(option.name) + " of " + quote(spec.name) + ": " + error.what());
    }
  }
}

}  // namespace berth
