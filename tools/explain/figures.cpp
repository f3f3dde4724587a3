#include "tools/explain/figures.hpp"

#include <iomanip>
#include <sstream>

namespace berth::bench {

std::string format_count(std::uint64_t count) {
  std::string text = std::to_string(count);
  for (std::size_t digits = text.size(); digits > 3; digits -= 3) text.insert(digits - 3, ",");
  return text;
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

}  // namespace berth::bench
