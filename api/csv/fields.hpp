#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

// Values in CSV files. The readers throw `InputError`, without the line.

namespace berth::detail {

/// Decimal, or hexadecimal after `0x`, as pointers and streams are often written. It may be spelt as a
/// spreadsheet does, where that leaves no doubt: "512.0", "1,048,576" or "1.048576E+06". The file's
/// `separator` tells whether a lone comma or point can be a decimal one.
[[nodiscard]] std::uint64_t parse_number(std::string_view text, const char* name, char separator = ',');

/// Hexadecimal, with or without `0x`.
[[nodiscard]] std::uint64_t parse_hex(std::string_view text, const char* name);

/// A power of two up to 1 GiB, or 0 for the backend's own.
[[nodiscard]] std::size_t checked_alignment(std::uint64_t alignment);

/// For an id or a stream. A large one is in hexadecimal, which a spreadsheet does not round.
[[nodiscard]] std::string name_field(std::uint64_t number);

/// A field that holds `text`, and that no spreadsheet takes for a formula.
[[nodiscard]] std::string text_field(std::string_view text);
/// The text that `text_field` was given, from the field without its quotes.
[[nodiscard]] std::string_view parse_text(std::string_view field) noexcept;

}  // namespace berth::detail
