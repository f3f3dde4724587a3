#include "tools/berth/table.hpp"

#include <algorithm>
#include <iomanip>
#include <sstream>

namespace berth::cli {

void Table::print(std::ostream& out) const {
  std::vector<std::size_t> widths(alignment_.size());
  for (const auto& row : rows_) {
    for (std::size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], row[i].size());
  }
  for (const auto& row : rows_) {
    std::string line(indent_, ' ');
    for (std::size_t i = 0; i < row.size(); ++i) {
      if (widths[i] == 0) continue;
      const std::string padding(widths[i] - row[i].size(), ' ');
      line.append(alignment_[i] == 'l' ? row[i] + padding : padding + row[i]).append("  ");
    }
    out << line.substr(0, line.find_last_not_of(' ') + 1) << '\n';
  }
}

std::string format_count(std::uint64_t count) {
  std::string text = std::to_string(count);
  for (std::size_t digits = text.size(); digits > 3; digits -= 3) text.insert(digits - 3, ",");
  return text;
}

std::string format_decimal(double value, int digits) {
  std::ostringstream text;
  text << std::fixed << std::setprecision(digits) << value;
  return text.str();
}

std::string format_ratio(std::size_t bytes, std::size_t base) {
  return base == 0 ? "" : format_decimal(static_cast<double>(bytes) / static_cast<double>(base), 3) + "x";
}

}  // namespace berth::cli
