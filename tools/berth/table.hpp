#pragma once

#include <cstddef>
#include <cstdint>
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

/// Such as "12,345".
[[nodiscard]] std::string format_count(std::uint64_t count);
[[nodiscard]] std::string format_decimal(double value, int digits);
/// Such as "1.075x".
[[nodiscard]] std::string format_ratio(std::size_t bytes, std::size_t base);

}  // namespace berth::cli
