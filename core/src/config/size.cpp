#include <array>
#include <bit>
#include <charconv>
#include <cstdint>

#include <berth/error.hpp>
#include <berth/size.hpp>

#include "core/internal/text.hpp"

namespace berth {
namespace {

/// For the first power of 1024 or 1000, the second, and so on.
constexpr std::string_view unit_prefixes = "KMGTPE";

[[noreturn]] void refuse(std::string_view text, const std::string& reason) {
  throw Error(ErrorCode::invalid_spec, detail::quote(text) + " is not a size: " + reason);
}

std::size_t unit_bytes(std::string_view text, std::string_view unit) {
  const std::string wanted = detail::lower_case(unit);
  if (wanted.empty() || wanted == "b") return 1;
  std::size_t binary = 1;
  std::size_t decimal = 1;
  for (const char letter : unit_prefixes) {
    const std::string prefix(1, letter);
    binary *= 1024;
    decimal *= 1000;
    if (wanted == detail::lower_case(prefix + "iB")) return binary;
    if (wanted == detail::lower_case(prefix + "B")) return decimal;
    if (wanted == detail::lower_case(prefix))
      refuse(text, "write " + prefix + "iB for powers of 1024, or " + letter + "B for powers of 1000");
  }
  refuse(text, "write it like 4096, 64KiB, 1.5GiB or 2GB");
}

}  // namespace

std::size_t parse_size(std::string_view text) {
  std::string_view rest = detail::strip(text);
  const std::string_view whole = detail::take_digits(rest);
  std::string_view fraction;
  if (rest.starts_with('.')) {
    rest.remove_prefix(1);
    fraction = detail::take_digits(rest);
  }
  if (whole.empty() && fraction.empty()) refuse(text, "write it like 4096, 64KiB, 1.5GiB or 2GB");
  const std::size_t unit = unit_bytes(text, detail::strip(rest));
  if (unit == 1 && !fraction.empty())
    refuse(text, "a number of bytes has no fraction; add a unit, as in 1.5GiB");

  // Long multiplication from the last digit is exact, where a double would not be.
  std::size_t fraction_bytes = 0;
  for (auto digit = fraction.rbegin(); digit != fraction.rend(); ++digit) {
    fraction_bytes = (fraction_bytes + static_cast<std::size_t>(*digit - '0') * unit) / 10;
  }
  std::size_t count = 0;
  const std::errc status = std::from_chars(whole.data(), whole.data() + whole.size(), count).ec;
  if (status == std::errc::result_out_of_range || count > (unlimited - fraction_bytes) / unit) {
    refuse(text, "it does not fit in 64 bits");
  }
  return count * unit + fraction_bytes;
}

std::string format_size(std::size_t bytes) {
  if (bytes < 1_KiB) return std::to_string(bytes) + " B";
  const auto power = static_cast<std::size_t>(std::bit_width(bytes) - 1) / 10;
  std::array<char, 16> digits{};
  const double count = static_cast<double>(bytes) / static_cast<double>(1ULL << (10 * power));
  const auto written =
      std::to_chars(digits.data(), digits.data() + digits.size(), count, std::chars_format::fixed, 2);
  return std::string(digits.data(), written.ptr) + ' ' + unit_prefixes[power - 1] + "iB";
}

}  // namespace berth
