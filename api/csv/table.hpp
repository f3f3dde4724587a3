#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "api/csv/input.hpp"

namespace berth::detail {

/// The columns of one format, in lower case. An optional column that a file lacks reads as empty.
struct CsvColumns {
  std::vector<const char*> required;
  std::vector<const char*> optional{};
};

/// Reads the named columns of a CSV file, however it was saved: with a title above the header, semicolons or
/// tabs, quotes, spaces, any letter case, empty rows, and other columns in any order.
class CsvTable {
 public:
  /// Looks for the header of one of `formats`. Throws `InputError`, or `UnknownFormat` if no line is like
  /// one.
  CsvTable(LineSource& input, const std::vector<CsvColumns>& formats);

  /// Which of the formats the file has.
  [[nodiscard]] std::size_t format() const noexcept { return format_; }
  /// The lines above the header.
  [[nodiscard]] const std::vector<std::string>& title() const noexcept { return title_; }

  /// The file's own columns and the row's, all of them and as they were written, without their quotes.
  [[nodiscard]] const std::vector<std::string>& header() const noexcept { return header_; }
  [[nodiscard]] const std::vector<std::string>& fields() const noexcept { return fields_; }
  [[nodiscard]] char separator() const noexcept { return separator_; }

  /// Calls `read` for each row that is not empty, and puts the line before any `InputError`.
  template <class Reader>
  void for_each_row(Reader read) {
    try {
      while (next_row()) read();
    } catch (const InputError& error) {
      throw InputError("line " + std::to_string(line_) + ": " + error.what());
    }
  }

  /// The row's value for a column, counted through the required ones and then the optional ones.
  [[nodiscard]] std::string_view operator[](std::size_t column) const;
  /// These throw `InputError` if it is no number.
  [[nodiscard]] std::uint64_t number(std::size_t column) const;
  [[nodiscard]] std::uint64_t number_or(std::size_t column, std::uint64_t if_empty) const {
    return (*this)[column].empty() ? if_empty : number(column);
  }
  [[nodiscard]] std::size_t line() const noexcept { return line_; }

 private:
  [[nodiscard]] std::vector<std::string> missing_from_header(const CsvColumns& columns) const;
  void adopt_header(const CsvColumns& columns);
  [[nodiscard]] bool next_row();
  [[nodiscard]] bool next_line_of_fields();
  /// Appends a line's fields. Returns false if it ends inside quotes, so that the next line belongs to it.
  bool split(std::string_view line, bool in_quotes);

  LineSource& input_;
  std::size_t line_ = 0;
  std::size_t format_ = 0;
  char separator_ = ',';
  std::size_t least_width_ = 0;
  std::vector<std::string> title_;
  std::vector<std::string> header_;
  std::vector<const char*> names_;
  std::vector<std::size_t> positions_;
  std::vector<std::string> fields_;
};

}  // namespace berth::detail
