#include "bench/suites/ratio_reporter.hpp"

#include <algorithm>
#include <cmath>
#include <iomanip>
#include <set>

#include "bench/suites/suites.hpp"

namespace berth::bench {
namespace {

double median(std::vector<double> samples) {
  std::sort(samples.begin(), samples.end());
  return (samples[samples.size() / 2] + samples[(samples.size() - 1) / 2]) / 2;
}

void print_ratio(std::ostream& out, const std::string& label, const std::vector<double>& ratios) {
  if (ratios.empty()) return;
  double log_sum = 0;
  for (const double ratio : ratios) log_sum += std::log(ratio);
  const auto [least, most] = std::minmax_element(ratios.begin(), ratios.end());
  out << std::left << std::setw(72) << label << std::right << std::setprecision(2) << std::setw(7)
      << std::exp(log_sum / static_cast<double>(ratios.size()));
  if (ratios.size() > 1) out << "  (" << *least << " to " << *most << " over " << ratios.size() << ")";
  out << '\n';
}

}  // namespace

bool RatioReporter::ReportContext(const Context& context) {
  PrintBasicContext(&GetErrorStream(), context);
  return true;
}

void RatioReporter::ReportRuns(const std::vector<Run>& runs) {
  for (const Run& run : runs) {
    const std::string& name = run.run_name.function_name;
    const auto rate = run.counters.find("items_per_second");
    if (run.run_type != Run::RT_Iteration) continue;
    if (const auto figure = run.counters.find(figure_counter); figure != run.counters.end()) {
      figures_[name].push_back(figure->second.value);
      continue;
    }
    const std::size_t first = name.find('/');
    const std::size_t last = name.rfind('/');
    const std::string middle = name.substr(first + 1, last - first - 1);
    if (run.counters.contains(pause_counters[0])) {
      for (const char* const counter : pause_counters)
        pauses_[{name.substr(last + 1), std::stoul(middle)}][counter].push_back(
            run.counters.at(counter).value);
      continue;
    }
    if (rate == run.counters.end()) {
      GetErrorStream() << name << " failed\n";
      saw_errors_ = true;
      continue;
    }
    nanoseconds_[name.substr(0, first)][middle][name.substr(last + 1)].push_back(1e9 / rate->second.value);
  }
}

void RatioReporter::Finalize() {
  std::ostream& out = GetOutputStream() << std::fixed;
  for (const auto& [suite, cases] : nanoseconds_) print_suite(out, suite);
  print_ratios(out);
  for (const auto& [name, figure] : figures_) print_ratio(out, name, figure);
  if (!pauses_.empty()) print_pauses(out);
}

void RatioReporter::print_pauses(std::ostream& out) const {
  out << '\n'
      << std::left << std::setw(32) << "pause (microseconds)" << std::right << std::setw(10) << "blocks";
  for (const char* const counter : pause_counters) out << std::setw(10) << counter;
  for (const auto& [row, counters] : pauses_) {
    out << '\n' << std::left << std::setw(32) << row.first << std::right << std::setw(10) << row.second;
    for (const char* const counter : pause_counters)
      out << std::setw(10) << std::setprecision(1) << median(counters.at(counter));
  }
  out << '\n';
}

std::vector<double> RatioReporter::ratios(const Column& numerator, const Column& denominator) const {
  std::vector<double> result;
  if (!nanoseconds_.contains(numerator.suite) || !nanoseconds_.contains(denominator.suite)) return result;
  const auto& others = nanoseconds_.at(denominator.suite);
  for (const auto& [name, contenders] : nanoseconds_.at(numerator.suite)) {
    const auto other = others.find(name);
    if (!contenders.contains(numerator.contender) || other == others.end() ||
        !other->second.contains(denominator.contender))
      continue;
    result.push_back(median(contenders.at(numerator.contender)) /
                     median(other->second.at(denominator.contender)));
  }
  return result;
}

void RatioReporter::print_suite(std::ostream& out, const std::string& suite) const {
  std::set<std::string> columns;
  for (const auto& [name, contenders] : nanoseconds_.at(suite)) {
    for (const auto& [contender, samples] : contenders) columns.insert(contender);
  }
  out << '\n' << std::left << std::setw(32) << suite + " (ns per item)" << std::right;
  const auto width_of = [](const std::string& column) {
    return std::setw(std::max(12, static_cast<int>(column.size()) + 2));
  };
  for (const std::string& column : columns) out << width_of(column) << column;
  for (const auto& [name, contenders] : nanoseconds_.at(suite)) {
    out << '\n' << std::left << std::setw(32) << name << std::right << std::setprecision(1);
    for (const std::string& column : columns) {
      contenders.contains(column) ? out << width_of(column) << median(contenders.at(column))
                                  : out << width_of(column) << "-";
    }
  }
  out << '\n';
}

void RatioReporter::print_ratios(std::ostream& out) const {
  out << "\nRatios, as geometric means over the cases\n";
  for (const std::string policy : pooling_policies) {
    for (const char* peer : {"tcmalloc", "jemalloc", "mimalloc", "glibc", "pmr"}) {
      print_ratio(out, policy + ": time over " + peer + "'s", ratios({"raw", policy}, {"raw", peer}));
    }
    const auto print_cost = [&](const char* what, const char* suite, const char* baseline) {
      print_ratio(out, policy + ": " + what, ratios({suite, policy}, {baseline, policy}));
    };
    print_cost("time with Handles over time with raw pointers", "handle", "raw");
    print_cost("time from C over time from C++, raw", "c_raw", "raw");
    print_cost("time from C over time from C++, Handles", "c_handle", "handle");
    print_cost("time as a plugin over time linked in, trusted", "plugin", "raw");
    print_cost("time as a plugin over time linked in, guarded", "guarded_plugin", "guarded");
    print_cost("time guarded over time trusted", "guarded", "raw");
    print_ratio(out, policy + ": throughput over tcmalloc's, 2 threads",
                ratios({"threads2", "tcmalloc"}, {"threads2", policy}));
    print_ratio(out, policy + ": throughput over mimalloc's, 2 threads",
                ratios({"threads2", "mimalloc"}, {"threads2", policy}));
    print_ratio(out, policy + ": throughput with 8 threads over that with 2",
                ratios({"threads2", policy}, {"threads8", policy}));
  }
  for (const std::string contender : {"caching", "arena", "compacting", "paged", "paged:peak_slack=1MiB",
                                      "guarded-arena", "tcmalloc", "mimalloc"})
    print_ratio(out, contender + ": throughput with 2 threads over that with 1",
                ratios({"threads1", contender}, {"threads2", contender}));
  print_ratio(out, "planned: time over arena's", ratios({"raw", "planned"}, {"raw", "arena"}));
  print_ratio(out, "pin and unpin: time over an atomic increment and decrement",
              ratios({"pin", "berth"}, {"pin", "atomic"}));
  print_ratio(out, "rebalance: speed over memmove's", ratios({"copy", "memmove"}, {"copy", "berth"}));
  print_ratio(out, "free and allocate: time with 1,000,000 blocks over 100,000",
              ratios({"churn", "1000000"}, {"churn", "100000"}));
  print_ratio(out, "rebalance: time per block with 1,000,000 blocks over 100,000",
              ratios({"rebalance", "1000000"}, {"rebalance", "100000"}));
  print_ratio(out, "tiered, nothing spilled: time of a pin over compacting's",
              ratios({"idle_pin", "tiered"}, {"idle_pin", "compacting"}));
  print_ratio(out, "tiered, nothing spilled: time with Handles over compacting's",
              ratios({"handle", "tiered"}, {"handle", "compacting"}));
  for (const std::string way : {"spill", "restore", "sleep", "wake"})
    print_ratio(out, way + ": speed over the plain copy, codec or file",
                ratios({way, "plain"}, {way, "berth"}));
  for (const std::string_view backend : device_backends) {
    const auto print_speed = [&, name = std::string(backend)](const char* suite, const char* what) {
      print_ratio(out, name + ": " + what + ": speed over the driver's",
                  ratios({name + suite, "driver"}, {name + suite, "berth"}));
    };
    print_speed("_alloc", "allocate and free");
    print_speed("_move", "rebalance");
    print_speed("_copy", "copy");
    print_speed("_small_copy", "copy of 4 KiB");
  }
}

}  // namespace berth::bench
