#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

// Helpers for error messages.

namespace berth::detail {

/// Escapes control characters, so that text from a file cannot drive a terminal.
[[nodiscard]] std::string printable(std::string_view text);
/// `printable`, shortened, in single quotes.
[[nodiscard]] std::string quote(std::string_view text);
[[nodiscard]] std::string lower_case(std::string_view text);
[[nodiscard]] std::string_view strip(std::string_view text) noexcept;
[[nodiscard]] std::string join(std::span<const std::string> words, std::string_view separator = ", ");
[[nodiscard]] std::string format_pointer(const void* pointer);
/// " Did you mean 'x'?" if one of `known` is close to `word`, or else nothing.
[[nodiscard]] std::string suggestion(std::string_view word, std::span<const std::string> known);

/// The `name` of each item.
template <class Items>
[[nodiscard]] auto names_of(const Items& items) {
  std::vector<std::string> names;
  names.reserve(items.size());
  for (const auto& item : items) names.emplace_back(item.name);
  return names;
}

}  // namespace berth::detail
