#pragma once

#include <chrono>
#include <ostream>
#include <string>

#include "bench/trace/trace.hpp"

namespace berth::cli {

/// One line of progress that rewrites itself. It shows only on a terminal, and only once work is slow.
class ProgressLine {
 public:
  ProgressLine(std::ostream& err, bool is_terminal,
               std::chrono::milliseconds delay = std::chrono::milliseconds(250));
  ProgressLine(const ProgressLine&) = delete;
  ProgressLine& operator=(const ProgressLine&) = delete;
  ~ProgressLine() { clear(); }

  /// The callback for one task. Call it from one thread at a time.
  [[nodiscard]] bench::ProgressCallback task(std::string label);
  /// Prints "berth: " and a message, on a line of its own.
  void say(const std::string& message);
  void clear();

 private:
  std::ostream& err_;
  bool is_terminal_;
  bool is_shown_ = false;
  std::chrono::steady_clock::time_point next_update_;
};

}  // namespace berth::cli
