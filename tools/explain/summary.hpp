#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <vector>

#include "tools/explain/comparison.hpp"

namespace berth::bench {

/// How one policy does on all of the traces.
struct Standing {
  Setup setup;
  std::string label;
  bool needs_handles = false;
  std::size_t completed = 0;  ///< Traces.
  /// What serves every trace, as each rank's device must. None if no capacity does.
  std::optional<std::size_t> least_capacity_bytes = 0;
  double sum_of_ratios = 0;  ///< Least capacity over peak live bytes, as in the next.
  double worst_ratio = 0;
  Traffic traffic{};                  ///< In the capacity given, or else in each trace's least.
  std::vector<CapacityStep> steps{};  ///< Those of the trace, if there is only one.
  // As it would be advised: in the capacity given, or with a margin, or with no limit.
  std::optional<std::size_t> capacity_with_margin{};  ///< None if it needs no capacity of its own.
  std::size_t held_bytes = 0;
  Traffic advised_traffic{};
  bool is_proven = true;  ///< A replay has completed each trace so.
};

/// What the files say of the job, beyond its allocations. With several, the one that needs most speaks.
struct Job {
  enum class Kind : std::uint8_t { any, recorded, under_rmm, static_instance };

  Kind kind = Kind::any;
  std::string device_kind;  ///< See `Trace::device_kind`.
  std::optional<std::size_t> device;
  OtherDevice hungriest_other;
  bool has_gap = false;                   ///< See `Trace::gap`.
  std::optional<std::string> leak;        ///< Its line, which may be unknown.
  std::optional<std::size_t> held_bytes;  ///< None unless every file tells.
  std::size_t held_at_start_bytes = 0;    ///< By a run whose file begins in the middle.
  std::string recorded_policy;
  bool has_handles = false;
  bool has_lump = false;
  bool survived_a_failure = false;
  bool has_expandable_segments = false;
  std::optional<std::size_t> failed_in_bytes;  ///< The most that a run had, which ended out of memory.
};

/// The comparisons of one or more traces, with the same setups, added up.
struct Summary {
  explicit Summary(std::optional<std::size_t> shared_capacity) noexcept : capacity(shared_capacity) {}

  void add(const std::string& path, const Trace& trace, const Comparison& comparison);
  [[nodiscard]] double mean_ratio(const Standing& standing) const noexcept {
    return standing.sum_of_ratios / static_cast<double>(traces);
  }

  std::optional<std::size_t> capacity;
  std::vector<Standing> standings;
  std::size_t traces = 0;
  std::uint64_t allocated_bytes = 0;
  std::size_t peak_live_bytes = 0;  ///< The largest, and whose it is.
  std::string largest_trace;
  bool is_estimated = false;  ///< For any of the traces.
  Job job;
};

}  // namespace berth::bench
