#pragma once

#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <variant>
#include <vector>

namespace berth::bench {

/// A value on its way to RapidJSON's writer. RapidJSON's own cannot be written as a list in braces, and wants
/// an allocator in every call.
struct Json {  // NOLINT(misc-no-recursion): a copy of a tree copies its branches.
  using Array = std::vector<Json>;
  using Member = std::pair<std::string, Json>;
  using Object = std::vector<Member>;  ///< In the order of the output.

  // NOLINTBEGIN(google-explicit-constructor): an answer is written as {{"key", value}, ...}.
  Json() = default;
  Json(std::initializer_list<Member> members) : value(Object(members)) {}
  Json(const char* text) : value(text) {}
  Json(std::string text) : value(std::move(text)) {}
  Json(std::string_view text) : value(std::string(text)) {}
  Json(Array items) : value(std::move(items)) {}
  template <class Number>
  requires std::is_arithmetic_v<Number> Json(Number number) : value(number) {}
  template <class Item>
  Json(const std::vector<Item>& items) : value(Array(items.begin(), items.end())) {}
  template <class Item>
  Json(const std::optional<Item>& item) : Json(item ? Json(*item) : Json()) {}
  // NOLINTEND(google-explicit-constructor)

  /// The member of an object. One that is missing is added at the end, as null.
  Json& operator[](std::string_view key);
  /// Sets each member that `other` has.
  void update(Json other);

  std::variant<std::nullptr_t, bool, std::int64_t, std::uint64_t, double, std::string, Array, Object> value;
};

/// The members of both objects. Where both have a key, the right one's value holds.
[[nodiscard]] Json operator|(Json left, Json right);

[[nodiscard]] inline Json null_if_empty(const std::string& text) {
  return text.empty() ? Json() : Json(text);
}

/// These are ASCII. The first is indented, and ends its last line.
[[nodiscard]] std::string to_text(const Json& json);
[[nodiscard]] std::string to_compact_text(const Json& json);

}  // namespace berth::bench
