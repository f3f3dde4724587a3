#include <algorithm>

#include <berth/error.hpp>
#include <berth/spec.hpp>

#include "core/internal/text.hpp"

namespace berth {

using detail::quote;
using detail::strip;

Spec Spec::parse(std::string_view text) {
  const auto refuse = [&](const std::string& reason) {
    throw Error(ErrorCode::invalid_spec,
                "the spec " + quote(text) + " " + reason + "; write name[:key=value,...]");
  };
  const std::size_t colon = text.find(':');
  Spec spec{std::string(strip(text.substr(0, colon))), {}};
  if (spec.name.empty()) refuse("has no name");
  if (spec.name.find_first_of("=, ") != std::string::npos)
    refuse("needs a ':' between its name and its options");

  for (std::size_t end = colon; end != std::string_view::npos;) {
    const std::size_t begin = end + 1;
    end = text.find(',', begin);
    const std::string_view item = strip(text.substr(begin, end - begin));
    if (item.empty()) refuse("has an empty option");

    const std::size_t equals = item.find('=');
    const bool is_device = spec.options.empty() && item.find_first_not_of("0123456789") == std::string::npos;
    if (equals == std::string_view::npos && !is_device)
      refuse("has " + quote(item) + " in place of key=value");
    const std::string_view key = is_device ? "device" : strip(item.substr(0, equals));
    const std::string_view value = is_device ? item : strip(item.substr(equals + 1));
    if (key.empty()) refuse("has a value with no key");
    if (value.empty()) refuse("gives no value for " + quote(key));
    if (spec.find(key) != nullptr) refuse("sets " + quote(key) + " twice");
    spec.options.emplace_back(key, value);
  }
  return spec;
}

const std::string* Spec::find(std::string_view key) const noexcept {
  const auto found =
      std::find_if(options.begin(), options.end(), [&](const auto& option) { return option.first == key; });
  return found != options.end() ? &found->second : nullptr;
}

void Spec::set(std::string_view key, std::string value) {
  for (auto& option : options) {
    if (option.first != key) continue;
    option.second = std::move(value);
    return;
  }
  options.emplace_back(key, std::move(value));
}

std::string to_string(const Spec& spec) {
  std::string text = spec.name;
  char separator = ':';
  for (const auto& [key, value] : spec.options) {
    text.append(1, std::exchange(separator, ',')).append(key).append("=").append(value);
  }
  return text;
}

}  // namespace berth
