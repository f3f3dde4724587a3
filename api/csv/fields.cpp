#include "api/csv/fields.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <charconv>
#include <optional>

#include <berth/size.hpp>

#include "api/csv/input.hpp"
#include "core/internal/text.hpp"

namespace berth::detail {
namespace {

constexpr std::string_view formula_starts = "=+-@\t\r'";
/// With a no-break space, a narrow one, and a typographic apostrophe.
constexpr std::array<std::string_view, 8> group_marks{
    ",", ".", " ", "'", "_", "\xc2\xa0", "\xe2\x80\xaf", "\xe2\x80\x99"};

constexpr const char* not_whole = "; it must be a whole number";
constexpr const char* rounded =
    ", which a spreadsheet may have rounded; use the original file, or format the column as plain digits and "
    "save it again";
constexpr const char* ambiguous = ", which could be thousands or a fraction; write it in plain digits";

/// One field, for its error messages.
struct NumberField {
  std::string_view text;
  const char* name;

  [[noreturn]] void refuse(const char* reason) const {
    throw InputError(std::string(name) + " is " + (text.empty() ? "empty" : quote(text)) + reason);
  }

  [[nodiscard]] std::optional<std::uint64_t> value_of(std::string_view digits, int base) const {
    std::uint64_t number = 0;
    const auto [stop, status] = std::from_chars(digits.data(), digits.data() + digits.size(), number, base);
    if (stop != digits.data() + digits.size() || digits.empty()) return std::nullopt;
    if (status != std::errc()) refuse(", which does not fit in 64 bits");
    return number;
  }
};

bool has_hex_prefix(std::string_view text) noexcept {
  return text.starts_with("0x") || text.starts_with("0X");
}

/// Spreadsheets keep digits as text by writing '123 or ="123".
std::string_view without_text_marks(std::string_view text) noexcept {
  if (text.size() > 3 && text.starts_with("=\"") && text.ends_with('"'))
    return text.substr(2, text.size() - 3);
  return text.substr(text.starts_with('\'') || text.starts_with('+') ? 1 : 0);
}

/// Takes groups of three digits, all with the same mark before them, and returns the digits.
std::string take_groups(std::string_view& text, const NumberField& field, char separator) {
  const auto* const mark = std::find_if(group_marks.begin(), group_marks.end(),
                                        [&](std::string_view one) { return text.starts_with(one); });
  std::string digits;
  while (mark != group_marks.end() && text.starts_with(*mark)) {
    std::string_view rest = text.substr(mark->size());
    const std::string_view group = take_digits(rest);
    if (group.size() != 3) break;
    digits += group;
    text = rest;
  }
  if (digits.size() != 3 || !text.empty() || (*mark != "," && *mark != ".")) return digits;
  // Where commas part the fields, a comma is no decimal one. Where semicolons do, it usually is.
  const bool is_usual_for_groups = (*mark == ".") == (separator == ';');
  if (!is_usual_for_groups || (separator != ',' && digits == "000")) field.refuse(ambiguous);
  return digits;
}

std::uint64_t parse_spreadsheet_number(const NumberField& field, char separator) {
  std::string_view rest = without_text_marks(field.text);
  const bool has_exponent = rest.find_first_of("eE") != std::string_view::npos;
  std::string digits(take_digits(rest));
  if (digits.empty()) field.refuse(not_whole);
  if (digits.size() <= 3 && digits[0] != '0' && !has_exponent) digits += take_groups(rest, field, separator);
  std::string_view fraction;
  if (rest.starts_with('.') || rest.starts_with(',')) fraction = take_digits(rest = rest.substr(1));
  if (rest.starts_with('e') || rest.starts_with('E')) {
    const std::optional<std::uint64_t> exponent =
        field.value_of(rest.substr(rest.substr(1).starts_with('+') ? 2 : 1), 10);
    if (!exponent) field.refuse(not_whole);
    if (*exponent > fraction.size() && digits != "0") field.refuse(rounded);
    digits += fraction.substr(0, *exponent);
    fraction.remove_prefix(std::min(*exponent, fraction.size()));
    rest = {};
  }
  if (!rest.empty() || fraction.find_first_not_of('0') != std::string_view::npos) field.refuse(not_whole);
  return field.value_of(digits, 10).value_or(0);
}

}  // namespace

std::uint64_t parse_number(std::string_view text, const char* name, char separator) {
  const NumberField field{text, name};
  if (const std::optional<std::uint64_t> plain = field.value_of(text, 10)) return *plain;
  return has_hex_prefix(without_text_marks(text)) ? parse_hex(text, name)
                                                  : parse_spreadsheet_number(field, separator);
}

std::uint64_t parse_hex(std::string_view text, const char* name) {
  const NumberField field{text, name};
  std::string_view digits = without_text_marks(text);
  if (has_hex_prefix(digits)) digits.remove_prefix(2);
  if (const std::optional<std::uint64_t> number = field.value_of(digits, 16)) return *number;
  field.refuse(text.find("E+") != std::string_view::npos ? rounded : "; it must be a hexadecimal number");
}

std::size_t checked_alignment(std::uint64_t alignment) {
  if (alignment == 0 || (std::has_single_bit(alignment) && alignment <= 1_GiB)) return alignment;
  throw InputError("alignment is '" + std::to_string(alignment) + "'; it must be a power of two up to 1 GiB");
}

std::string name_field(std::uint64_t number) {
  return number < 1'000'000'000 ? std::to_string(number)
                                : format_pointer(reinterpret_cast<const void*>(number));
}

std::string text_field(std::string_view text) {
  const std::size_t first = text.find_first_not_of(' ');
  const bool looks_like_formula =
      first != std::string_view::npos && formula_starts.find(text[first]) != std::string_view::npos;
  std::string field = looks_like_formula ? "'" : "";
  for (const char letter : text) field.append(letter == '"' ? 2 : 1, letter);
  return text.find_first_of(",;|\"\t\r\n") == std::string_view::npos ? field : '"' + field + '"';
}

std::string_view parse_text(std::string_view field) noexcept {
  return field.substr(field.starts_with('\'') ? 1 : 0);
}

}  // namespace berth::detail
