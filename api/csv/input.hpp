#pragma once

#include <algorithm>
#include <cstddef>
#include <optional>
#include <stdexcept>
#include <string_view>

namespace berth::detail {

/// A file that cannot be read. The message names the cause and the line or offset.
class InputError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// A file that is in none of the known formats, as against one that is damaged.
class UnknownFormat : public InputError {
 public:
  using InputError::InputError;
};

/// Text in UTF-8, with no BOM.
class LineSource {
 public:
  static constexpr std::size_t longest_line = 1U << 20U;

  /// The next line without its end, which is LF, CRLF or CR. None at the end. It lasts until the next call.
  [[nodiscard]] virtual std::optional<std::string_view> take_line() = 0;
  /// How many bytes have been taken.
  [[nodiscard]] virtual std::size_t offset() const noexcept = 0;

 protected:
  ~LineSource() = default;
};

/// `take_line` for a source whose unread text is `rest`. It moves `offset` past the line and its end.
[[nodiscard]] inline std::optional<std::string_view> take_first_line(std::string_view rest,
                                                                     std::size_t& offset) {
  if (rest.empty()) return std::nullopt;
  const std::string_view line(
      rest.begin(), std::ranges::find_if(rest, [](char byte) { return byte == '\n' || byte == '\r'; }));
  offset += std::min(rest.size(), line.size() + (rest.substr(line.size()).starts_with("\r\n") ? 2 : 1));
  return line;
}

}  // namespace berth::detail
