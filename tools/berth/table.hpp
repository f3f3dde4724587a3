#pragma once

#include <cstddef>
#include <ostream>
#include <string>
#include <string_view>
#include <vector>

// Output for people.

namespace berth::cli {

class Table {
 public:
  /// One letter for each column: 'l' to align it left, 'r' for right.
  explicit Table(std::string_view alignment, std::size_t indent = 0)
      : alignment_(alignment), indent_(indent) {}

  /// A row may leave out its last cells.
  void add(std::vector<std::string> row) { rows_.push_back(std::move(row)); }
  void print(std::ostream& out) const;

 private:
  std::string alignment_;
  std::size_t indent_;
  std::vector<std::vector<std::string>> rows_;
};

/// Prints a text in lines of a readable length, each with this indent.
void print_paragraph(std::ostream& out, std::string_view text, std::size_t indent = 0);

}  // namespace berth::cli
