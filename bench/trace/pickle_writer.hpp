#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "bench/trace/output_file.hpp"

namespace berth::bench {

/// Writes plain data as a pickle, with only the opcodes that PyTorch's viewer reads. In a dict, keys and
/// values take turns.
class PickleWriter {
 public:
  explicit PickleWriter(Output& output);

  void begin_dict() { begin('}'); }
  void begin_list() { begin(']'); }
  /// Ends the innermost dict or list.
  void end();
  /// Each text is stored once, so it is for keys and names.
  void text(std::string_view value);
  void integer(std::uint64_t value);
  void boolean(bool value);
  void entry(std::string_view key, std::uint64_t value);
  void entry(std::string_view key, std::string_view value);
  /// Stores the value that has just ended, and returns a number with which to write it again.
  [[nodiscard]] std::size_t remember();
  void recall(std::size_t number);
  void finish();

 private:
  struct Container {
    char closer;
    std::size_t values = 0;
  };

  void begin(char opcode);
  void begin_value();
  void add_number(std::uint64_t value, std::size_t width);

  Output& output_;
  std::string pending_;
  std::vector<Container> open_;
  std::map<std::string, std::size_t, std::less<>> texts_;
  std::size_t remembered_ = 0;
};

}  // namespace berth::bench
