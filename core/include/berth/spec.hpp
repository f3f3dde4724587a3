#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <berth/error.hpp>

BERTH_BEGIN_API
namespace berth {

/// `name[:key=value,...]`, which names a policy or a backend. `cuda:1` is short for `cuda:device=1`.
struct Spec {
  std::string name;
  std::vector<std::pair<std::string, std::string>> options;  ///< In the order written.

  /// Throws `Error` with `invalid_spec`.
  [[nodiscard]] static Spec parse(std::string_view text);

  /// The value written for `key`, or null.
  [[nodiscard]] const std::string* find(std::string_view key) const noexcept;
  /// Adds an option, or replaces its value.
  void set(std::string_view key, std::string value);

  friend bool operator==(const Spec&, const Spec&) = default;
};

[[nodiscard]] std::string to_string(const Spec& spec);

enum class OptionType {
  size,    ///< See `parse_size`.
  count,   ///< A whole number.
  flag,    ///< `on` or `off`; also `true`, `false`, `yes`, `no`, `1` and `0`.
  choice,  ///< One of `OptionInfo::choices`.
  text,
};

[[nodiscard]] std::string_view to_string(OptionType type) noexcept;

/// Declares an option, once: parsing, error messages and `berth list` all come from this.
struct OptionInfo {
  std::string name{};
  OptionType type = OptionType::text;
  std::string default_value{};  ///< As a user would write it. If empty, the option may be left unset.
  std::string help{};           ///< One line.
  std::vector<std::string> choices{};
  std::uint64_t minimum = 0;  ///< For sizes and counts.

  friend bool operator==(const OptionInfo&, const OptionInfo&) = default;
};

namespace detail {

struct OptionValue {
  OptionType type = OptionType::text;
  std::string text;
  std::uint64_t number = 0;
};

using OptionValues = std::map<std::string, OptionValue, std::less<>>;

}  // namespace detail

/// A spec's options, checked against their declarations, with the defaults filled in.
/// Reading an option that is unset, or as another type, throws `Error` with `invalid_argument`.
class Options {
 public:
  /// Throws `Error` with `invalid_spec`, naming the option.
  Options(const Spec& spec, std::span<const OptionInfo> declared);
  explicit Options(detail::OptionValues values) noexcept : values_(std::move(values)) {}

  [[nodiscard]] bool has(std::string_view name) const { return values_.contains(name); }
  [[nodiscard]] std::size_t size(std::string_view name) const {
    return number(name, OptionType::size, "size");
  }
  [[nodiscard]] std::uint64_t count(std::string_view name) const {
    return number(name, OptionType::count, "count");
  }
  [[nodiscard]] bool flag(std::string_view name) const { return number(name, OptionType::flag, "flag") != 0; }
  /// Any option as written; a choice as declared.
  [[nodiscard]] const std::string& text(std::string_view name) const { return value(name).text; }

  [[nodiscard]] const detail::OptionValues& values() const noexcept { return values_; }

 private:
  // Inline, so that a plugin need not link the library.

  [[nodiscard]] const detail::OptionValue& value(std::string_view name) const {
    const auto found = values_.find(name);
    if (found != values_.end()) return found->second;
    throw Error(ErrorCode::invalid_argument, "option '" + std::string(name) + "' is not set");
  }

  [[nodiscard]] std::uint64_t number(std::string_view name, OptionType type, const char* type_name) const {
    const detail::OptionValue& found = value(name);
    if (found.type == type) return found.number;
    throw Error(ErrorCode::invalid_argument, "option '" + std::string(name) + "' is not a " + type_name);
  }

  detail::OptionValues values_;
};

}  // namespace berth
BERTH_END_API
