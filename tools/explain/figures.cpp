#include "tools/explain/figures.hpp"

#include <cmath>
#include <iomanip>
#include <sstream>

#include <berth/size.hpp>

namespace berth::bench {

std::string format_count(std::uint64_t count) {
  std::string text = std::to_string(count);
  for (std::size_t digits = text.size(); digits > 3; digits -= 3) text.insert(digits - 3, ",");
  return text;
}

std::string format_count(std::uint64_t count, const std::string& noun) {
  return format_count(count) + " " + noun + (count == 1 ? "" : "s");
}

std::string format_decimal(double value, int digits) {
  return (std::ostringstream() << std::fixed << std::setprecision(digits) << value).str();
}

std::string format_ratio(std::size_t bytes, std::size_t base) {
  return base == 0 ? "" : format_decimal(ratio_of(bytes, base), 3) + "x";
}

std::string format_share(std::uint64_t part, std::uint64_t whole) {
  const double percent = 100 * ratio_of(part, whole);
  if (part != 0 && percent < 0.1) return "<0.1%";
  return format_decimal(percent, part != 0 && percent < 10 ? 1 : 0) + "%";
}

std::size_t round_up_for_people(std::size_t bytes) {
  std::size_t unit = 1_KiB;
  const char* name = "KiB";
  for (const auto& [size, its_name] : {std::pair(1_MiB, "MiB"), {1_GiB, "GiB"}}) {
    if (bytes >= size) std::tie(unit, name) = std::pair(size, its_name);
  }
  const double count = ratio_of(bytes, unit);
  return parse_size((count < 20 && unit != 1_KiB ? format_decimal(std::ceil(10 * count) / 10, 1)
                                                 : format_decimal(std::ceil(count), 0)) +
                    name);
}

std::string size_in_a_spec(std::size_t bytes) {
  std::string shortest = std::to_string(bytes);
  for (const auto& [unit, name] :
       {std::pair(1_KiB, "KiB"), {1'000'000, "MB"}, {1_MiB, "MiB"}, {1'000'000'000, "GB"}, {1_GiB, "GiB"}}) {
    for (int digits = 0; digits <= 2 && bytes >= unit && bytes < unlimited / 2; ++digits) {
      const std::string text = format_decimal(ratio_of(bytes, unit), digits) + name;
      if (text.size() <= shortest.size() && parse_size(text) == bytes) shortest = text;
    }
  }
  return shortest;
}

}  // namespace berth::bench
