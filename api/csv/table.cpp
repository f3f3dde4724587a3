#include "api/csv/table.hpp"

#include <algorithm>

#include "api/csv/fields.hpp"
#include "core/internal/text.hpp"

namespace berth::detail {
namespace {

/// A device's boot messages may come first.
constexpr std::size_t most_lines_above_header = 200;

bool is_blank(const std::string& field) { return strip(field).empty(); }

bool is_one_of(const std::string& field, std::initializer_list<std::string_view> words) {
  return std::ranges::count(words, lower_case(strip(field))) != 0;
}

std::string header_of(const CsvColumns& columns) {
  return "'" + join(std::vector<std::string>(columns.required.begin(), columns.required.end()), ",") + "'";
}

}  // namespace

CsvTable::CsvTable(LineSource& input, const std::vector<CsvColumns>& formats) : input_(input) {
  std::size_t most_found = 0;
  std::string closest;
  for (std::optional<std::string_view> line;
       line_ <= most_lines_above_header && (line = input.take_line());) {
    ++line_;
    for (const char separator : {',', ';', '\t', '|'}) {
      separator_ = separator;
      fields_.clear();
      split(*line, false);
      header_ = fields_;
      for (std::string& field : fields_) field = lower_case(strip(field));
      for (format_ = 0; format_ < formats.size(); ++format_) {
        const CsvColumns& columns = formats[format_];
        const std::vector<std::string> missing = missing_from_header(columns);
        if (missing.empty()) {
          adopt_header(columns);
          return;
        }
        const std::size_t found = columns.required.size() - missing.size();
        if (found <= most_found || found < missing.size()) continue;
        most_found = found;
        closest = "line " + std::to_string(line_) + ": the header has no column " + quote(missing.front()) +
                  "; it needs " + header_of(columns);
      }
    }
    title_.emplace_back(*line);
  }
  if (most_found != 0) throw InputError(closest);
  std::vector<std::string> headers(formats.size());
  std::transform(formats.begin(), formats.end(), headers.begin(), header_of);
  throw UnknownFormat("its first lines have no CSV header " + join(headers, " or "));
}

std::vector<std::string> CsvTable::missing_from_header(const CsvColumns& columns) const {
  std::vector<std::string> missing(columns.required.begin(), columns.required.end());
  std::erase_if(missing, [&](const std::string& column) { return std::ranges::count(fields_, column) != 0; });
  return missing;
}

void CsvTable::adopt_header(const CsvColumns& columns) {
  names_ = columns.required;
  required_ = names_.size();
  names_.insert(names_.end(), columns.optional.begin(), columns.optional.end());
  for (const char* const name : names_) {
    if (std::count(fields_.begin(), fields_.end(), name) > 1) {
      throw InputError("line " + std::to_string(line_) + ": the header has the column " + quote(name) +
                       " twice");
    }
    positions_.push_back(static_cast<std::size_t>(std::ranges::find(fields_, name) - fields_.begin()));
    if (positions_.size() <= required_) least_width_ = std::max(least_width_, positions_.back() + 1);
  }
}

bool CsvTable::next_line_of_fields() {
  fields_.clear();
  const std::size_t start = input_.offset();
  const std::size_t first_line = line_ + 1;
  for (bool in_quotes = false;; in_quotes = true) {
    ++line_;
    const std::size_t line_start = input_.offset();
    std::optional<std::string_view> line = input_.take_line();
    if (!line && !in_quotes) return false;
    if (line) {
      const bool has_no_end = input_.offset() - line_start == line->size();
      // After a crash, a file system fills what was never written with zeros.
      if (is_a_log_ && line_with_zeros_ == 0 && line->find('\0') != std::string_view::npos)
        line_with_zeros_ = line_;
      if (has_no_end && is_a_log_) line = line->substr(0, line->find_last_not_of('\0') + 1);
      const bool is_closed = split(*line, in_quotes);
      const bool lacks_a_value =
          fields_.size() < header_.size() || is_blank(fields_.back()) || fields_.back() == "0x";
      is_unfinished_ = has_no_end && !in_quotes && (!is_closed || lacks_a_value);
      if (is_closed) return true;
    }
    if (line && input_.offset() - start < LineSource::longest_line) continue;
    line_ = first_line;
    throw InputError("a quote is never closed");
  }
}

bool CsvTable::next_row() {
  do {
    if (!next_line_of_fields()) return false;
  } while (std::all_of(fields_.begin(), fields_.end(), is_blank) || has_only_totals());

  const bool is_short = fields_.size() < least_width_;
  const auto extra = fields_.begin() + static_cast<std::ptrdiff_t>(std::min(header_.size(), fields_.size()));
  if (is_short || !std::all_of(extra, fields_.end(), is_blank)) {
    throw InputError("the row has " + std::to_string(fields_.size()) +
                     (fields_.size() == 1 ? " field" : " fields") + " where the header has " +
                     std::to_string(header_.size()) +
                     (fields_.size() == 1 ? ": " + quote(fields_.front()) : ""));
  }
  return true;
}

bool CsvTable::says_total() const {
  const auto label = std::find_if_not(fields_.begin(), fields_.end(), is_blank);
  return label != fields_.end() && is_one_of(*label, {"total", "totals", "total:", "grand total"});
}

bool CsvTable::may_say_total() const {
  // The others are what spreadsheets write in their users' languages.
  return says_total() || is_one_of(fields_.front(), {"sum", "subtotal", "summe", "gesamt", "ergebnis",
                                                     "somme", "suma", "totale", "totaal"});
}

bool CsvTable::has_only_totals() const {
  std::size_t lacking = 0;
  for (std::size_t column = 0; column < required_; ++column) lacking += (*this)[column].empty() ? 1U : 0U;
  return lacking > 1 && may_say_total();
}

std::string_view CsvTable::operator[](std::size_t column) const {
  const std::size_t position = positions_[column];
  return position < std::min(header_.size(), fields_.size()) ? strip(fields_[position]) : "";
}

std::uint64_t CsvTable::number(std::size_t column) const {
  return parse_number((*this)[column], names_[column], separator_);
}

bool CsvTable::split(std::string_view line, bool in_quotes) {
  if (!in_quotes) fields_.emplace_back();
  bool may_open = !in_quotes;  // A quote counts only before a field's text.
  for (std::size_t i = 0; i < line.size(); ++i) {
    const char byte = line[i];
    if (in_quotes && line.substr(i).starts_with("\"\"")) {
      fields_.back() += line[i++];
    } else if (byte == '"' && (in_quotes || may_open)) {
      in_quotes = !in_quotes;
      may_open = false;
    } else if (byte == separator_ && !in_quotes) {
      fields_.emplace_back();
      may_open = true;
    } else {
      fields_.back() += byte;
      may_open = may_open && (byte == ' ' || byte == '\t');
    }
  }
  if (in_quotes) fields_.back() += '\n';
  return !in_quotes;
}

}  // namespace berth::detail
