#include <algorithm>
#include <array>
#include <charconv>
#include <cstdint>

#include <berth/error.hpp>
#include <berth/size.hpp>

#include "core/internal/text.hpp"

namespace berth {
namespace {

struct Unit {
  std::string_view name;
  std::size_t bytes;
};

constexpr std::array<Unit, 7> binary_units{{{"B", 1},
                                            {"KiB", 1ULL << 10U},
                                            {"MiB", 1ULL << 20U},
                                            {"GiB", 1ULL << 30U},
                                            {"TiB", 1ULL << 40U},
                                            {"PiB", 1ULL << 50U},
                                            {"EiB", 1ULL << 60U}}};
constexpr std::array<Unit, 6> decimal_units{{{"KB", 1'000},
                                             {"MB", 1'000'000},
                                             {"GB", 1'000'000'000},
                                             {"TB", 1'000'000'000'000},
                                             {"PB", 1'000'000'000'000'000},
                                             {"EB", 1'000'000'000'000'000'000}}};

[[noreturn]] void refuse(std::string_view text, const std::string& reason) {
  throw Error(ErrorCode::invalid_spec, detail::quote(text) + " is not a size: " + reason);
}

std::size_t unit_bytes(std::string_view text, std::string_view unit) {
  if (unit.empty()) return 1;
  const std::string wanted = detail::lower_case(unit);
  for (const Unit& known : binary_units) {
    if (detail::lower_case(known.name) == wanted) return known.bytes;
  }
  for (const Unit& known : decimal_units) {
    const std::string name(known.name);
    if (detail::lower_case(name) == wanted) return known.bytes;
    if (detail::lower_case(name.substr(0, 1)) == wanted) {
      refuse(text,
             "write " + name.substr(0, 1) + "iB for powers of 1024, or " + name + " for powers of 1000");
    }
  }
  refuse(text, "write it like 4096, 64KiB, 1.5GiB or 2GB");
}

std::string_view take_digits(std::string_view& text) {
  const std::string_view digits = text.substr(0, text.find_first_not_of("0123456789"));
  text.remove_prefix(digits.size());
  return digits;
}

}  // namespace

std::size_t parse_size(std::string_view text) {
  std::string_view rest = detail::strip(text);
  const std::string_view whole = take_digits(rest);
  std::string_view fraction;
  if (rest.starts_with('.')) {
    rest.remove_prefix(1);
    fraction = take_digits(rest);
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
  const Unit& unit = *std::find_if(binary_units.rbegin(), binary_units.rend(),
                                   [&](const Unit& candidate) { return candidate.bytes <= bytes; });
  std::array<char, 16> digits{};
  const double count = static_cast<double>(bytes) / static_cast<double>(unit.bytes);
  const auto written =
      std::to_chars(digits.data(), digits.data() + digits.size(), count, std::chars_format::fixed, 2);
  return std::string(digits.data(), written.ptr) + ' ' + std::string(unit.name);
}

}  // namespace berth
