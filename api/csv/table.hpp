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
/// tabs, quotes, spaces, any letter case, empty rows, a row of totals, and other columns in any order.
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
      for (; next_row(); has_rows_ = true) read();
    } catch (const InputError& error) {
      if (is_a_log_ && has_rows_ && is_unfinished_) return void(is_cut_short_ = true);
      throw InputError("line " + std::to_string(line_) + ": " + error.what());
    }
  }

  /// A program may die while it writes a log, so half a row at the very end is then no error.
  void read_as_a_log() noexcept { is_a_log_ = true; }
  [[nodiscard]] bool is_cut_short() const noexcept { return is_cut_short_; }
  /// The first line of a log with zero bytes, which stand where rows were lost. 0 if there is none.
  [[nodiscard]] std::size_t line_with_zeros() const noexcept { return line_with_zeros_; }
  /// Whether the row begins with the word "Total". Such a row is passed over by itself only if it lacks
  /// values, since that may also be something's name.
  [[nodiscard]] bool says_total() const;
  /// The same, or with a word like it. "sum" is a likely name for a tensor too.
  [[nodiscard]] bool may_say_total() const;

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
  [[nodiscard]] bool has_only_totals() const;
  /// Appends a line's fields. Returns false if it ends inside quotes, so that the next line belongs to it.
  bool split(std::string_view line, bool in_quotes);

  LineSource& input_;
  std::size_t line_ = 0;
  std::size_t line_with_zeros_ = 0;
  std::size_t format_ = 0;
  char separator_ = ',';
  std::size_t least_width_ = 0;
  std::size_t required_ = 0;
  bool has_rows_ = false;
  bool is_a_log_ = false;
  bool is_unfinished_ = false;  ///< The file ends in this row, before its last value.
  bool is_cut_short_ = false;
  std::vector<std::string> title_;
  std::vector<std::string> header_;
  std::vector<const char*> names_;
  std::vector<std::size_t> positions_;
  std::vector<std::string> fields_;
};

/// Tells a spreadsheet's total from a row that only has that name.
class SizeSum {
 public:
  /// Whether the row says so, and has the sum of the rows that it has been shown before.
  [[nodiscard]] bool is_repeated_by(const CsvTable& row, std::size_t column) {
    const std::uint64_t size = row.number(column);
    if (rows_++ > 1 && size == sum_ && row.says_total()) return true;
    sum_ += size;
    return false;
  }

 private:
  std::uint64_t sum_ = 0;
  std::size_t rows_ = 0;
};

}  // namespace berth::detail
