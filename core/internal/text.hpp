#pragma once

#include <charconv>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include <berth/detail/api.hpp>

// Helpers for reading text, and for error messages.

namespace berth::detail {

/// Escapes control characters, so that text from a file cannot drive a terminal.
[[nodiscard]] std::string printable(std::string_view text);
[[nodiscard]] std::string lower_case(std::string_view text);
[[nodiscard]] std::string_view strip(std::string_view text) noexcept;
[[nodiscard]] std::string format_pointer(const void* pointer);

// These are exported for `berth::check`, which is a library of its own.
BERTH_BEGIN_API
/// `printable`, shortened, in single quotes.
[[nodiscard]] std::string quote(std::string_view text);
[[nodiscard]] std::string join(std::span<const std::string> words, std::string_view separator = ", ");
/// " Did you mean 'x'?" if one of `known` is close to `word`, or else nothing.
[[nodiscard]] std::string suggestion(std::string_view word, std::span<const std::string> known);
BERTH_END_API

/// Removes the decimal digits that `text` starts with, and returns them.
[[nodiscard]] std::string_view take_digits(std::string_view& text) noexcept;

/// None unless all of `text` is a number that fits.
template <class Number>
[[nodiscard]] std::optional<Number> number_in(std::string_view text) noexcept {
  Number number{};
  const auto [end, status] = std::from_chars(text.data(), text.data() + text.size(), number);
  return status == std::errc() && end == text.data() + text.size() ? std::optional(number) : std::nullopt;
}

/// The `name` of each item.
template <class Items>
[[nodiscard]] auto names_of(const Items& items) {
  std::vector<std::string> names;
  names.reserve(items.size());
  for (const auto& item : items) names.emplace_back(item.name);
  return names;
}

}  // namespace berth::detail
