#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "bench/replay/fit.hpp"
#include "bench/replay/replay.hpp"
#include "bench/replay/setup.hpp"
#include "tools/explain/diagnosis.hpp"
#include "tools/explain/findings.hpp"

namespace berth::bench {

/// What a policy does to keep within a capacity.
struct Traffic {
  std::uint64_t moved_bytes = 0;
  std::uint64_t remapped_bytes = 0;
  std::uint64_t backend_calls = 0;
  std::uint64_t spilled_bytes = 0;
  std::uint64_t restored_bytes = 0;
  std::uint64_t driver_calls = 0;
  std::uint64_t host_waits = 0;

  [[nodiscard]] static Traffic of(const Stats& stats) noexcept {
    return {stats.moved_bytes,    stats.remapped_bytes, stats.backend_calls, stats.spilled_bytes,
            stats.restored_bytes, stats.driver_calls,   stats.host_waits};
  }
  [[nodiscard]] std::uint64_t bytes() const noexcept {
    return moved_bytes + remapped_bytes + spilled_bytes + restored_bytes;
  }
  Traffic& operator+=(const Traffic& more) noexcept {
    moved_bytes += more.moved_bytes;
    remapped_bytes += more.remapped_bytes;
    backend_calls += more.backend_calls;
    spilled_bytes += more.spilled_bytes;
    restored_bytes += more.restored_bytes;
    driver_calls += more.driver_calls;
    host_waits += more.host_waits;
    return *this;
  }
};

struct CapacityStep {
  std::size_t capacity = 0;
  Traffic traffic;
};

/// How one policy does on one trace.
struct Contender {
  Setup given;
  Setup ran_as;  ///< With its least capacity, if it had none and needs one or moves blocks.
  bool needs_handles = false;
  std::optional<std::size_t> least_capacity_bytes{};
  std::optional<ReplayResult> run{};          ///< None if it needs a capacity and none will do.
  std::vector<CapacityStep> steps{};          ///< From its least capacity up.
  std::optional<CapacityStep> with_margin{};  ///< What to advise, if `ran_as` has a capacity of its own.
  std::optional<Shortfall> shortfall{};       ///< Why the run did not complete.
  std::string fault{};  ///< Why it is broken, if the policy threw or gave a wrong place.

  [[nodiscard]] bool completed() const noexcept { return run && run->succeeded(); }
  /// Its spec, without a capacity that all contenders share.
  [[nodiscard]] std::string label(bool shares_a_capacity) const;
};

/// Every policy on one trace.
struct Comparison {
  std::vector<Contender> contenders;
  std::vector<Diagnosis> diagnoses;  ///< Of the recorded run.
  Findings findings;
  std::optional<std::size_t> held_bytes;  ///< By the recorded run at its most, if the file can tell.
  bool is_estimated = false;  ///< The trace is too long for an exact search of the least capacities.
};

struct CompareOptions {
  bool raw = false;
  std::optional<std::size_t> capacity{};  ///< That all the setups share.
  /// Gives the callback for a task of this name.
  std::function<ProgressCallback(const std::string& task)> progress{};
};

/// `setups` must not be empty.
[[nodiscard]] Comparison compare(const Trace& trace, std::span<const Setup> setups,
                                 const CompareOptions& options);

/// Calls `work` for the index of each setup, on all cores. Its flag says whether this is the caller's thread.
void for_each_side_by_side(std::span<const Setup> setups, const std::function<void(std::size_t, bool)>& work);

}  // namespace berth::bench
