#include "tools/berth/table.hpp"

#include <algorithm>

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

void print_paragraph(std::ostream& out, std::string_view text, std::size_t indent) {
  constexpr std::size_t width = 110;
  while (!text.empty()) {
    std::size_t length = text.size() <= width - indent ? text.size() : text.rfind(' ', width - indent);
    if (length == std::string_view::npos) length = std::min(text.find(' '), text.size());
    out << std::string(indent, ' ') << text.substr(0, length) << '\n';
    text.remove_prefix(std::min(length + 1, text.size()));
  }
}

}  // namespace berth::cli
