#pragma once

#include <cstddef>
#include <string>

#include "bench/trace/output_file.hpp"
#include "tools/explain/summary.hpp"

namespace berth::cli {

/// The page that `compare --html` writes. Every member throws `Error` with `file_failure`.
class Report {
 public:
  /// It opens the file at once, so that a wrong path shows before the work. The traces share its size.
  Report(const std::string& path, std::size_t traces);

  void add(const std::string& path, const bench::Trace& trace, const bench::Comparison& comparison,
           const bench::CompareOptions& options);
  void write(const bench::Summary& summary);

 private:
  bench::OutputFile file_;
  std::size_t bytes_per_trace_;
  std::string traces_;  ///< JSON objects, with commas between.
};

}  // namespace berth::cli
