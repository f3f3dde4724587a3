#pragma once

#include <benchmark/benchmark.h>

#include <map>
#include <ostream>
#include <string>
#include <vector>

namespace berth::bench {

/// Collects each benchmark's median time per item, and ends the run with tables and with ratios to peers.
class RatioReporter final : public benchmark::BenchmarkReporter {
 public:
  bool ReportContext(const Context& context) override;
  void ReportRuns(const std::vector<Run>& runs) override;
  void Finalize() override;

  [[nodiscard]] bool saw_errors() const noexcept { return saw_errors_; }

 private:
  /// A suite and a contender in it.
  struct Column {
    std::string suite;
    std::string contender;
  };

  /// One for each case that both columns have.
  [[nodiscard]] std::vector<double> ratios(const Column& numerator, const Column& denominator) const;
  void print_suite(std::ostream& out, const std::string& suite) const;
  void print_pauses(std::ostream& out) const;
  void print_ratios(std::ostream& out) const;

  using Samples = std::vector<double>;
  std::map<std::string, std::map<std::string, std::map<std::string, Samples>>>
      nanoseconds_;  ///< By suite, case and contender.
  std::map<std::string, std::vector<double>> figures_;
  /// By case, blocks and counter.
  std::map<std::pair<std::string, std::size_t>, std::map<std::string, Samples>> pauses_;
  bool saw_errors_ = false;
};

}  // namespace berth::bench
