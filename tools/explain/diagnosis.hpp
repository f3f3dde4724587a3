#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <vector>

#include "bench/replay/setup.hpp"
#include "tools/explain/shortfall.hpp"

namespace berth::bench {

/// One out-of-memory event, and what would have helped.
struct Diagnosis {
  struct Rescuer {
    std::string name;
    bool needs_handles = false;
  };

  std::string policy;  ///< That it was replayed under. Empty for an event of the recorded run.
  Shortfall shortfall;
  /// The policies that get through in the same memory, on `sim`, from the first event to the last.
  std::vector<Rescuer> rescuers{};
  std::size_t peak_live_bytes = 0;  ///< Of a whole replay, which may come after its first failure.

  /// Such as "The recorded run was out of memory at event 12."
  [[nodiscard]] std::string title() const;
  [[nodiscard]] std::string remedy() const;
};

/// The recording's own policy, if it is known here.
[[nodiscard]] std::optional<Setup> recorded_setup(const Trace& trace, const Registry& registry);

/// Of the recorded run's last few failures, since earlier ones were survived. `capacity` stands in where the
/// file has none.
[[nodiscard]] std::vector<Diagnosis> diagnose_recorded(const Trace& trace, const Registry& registry,
                                                       std::optional<std::size_t> capacity, bool raw);

/// Of a replay's first failure. None if it has none, or if the allocator cannot be made.
[[nodiscard]] std::optional<Shortfall> replayed_shortfall(const Trace& trace, const Setup& setup, bool raw);
[[nodiscard]] std::optional<Diagnosis> diagnose_replayed(const Trace& trace, const Setup& setup, bool raw);

/// Of the recorded run, and with a capacity of a replay in it: under `policy`, or if that is empty under the
/// recorded run's own rules.
[[nodiscard]] std::vector<Diagnosis> diagnose(const Trace& trace, const Registry& registry,
                                              std::optional<std::size_t> capacity, const std::string& policy);

}  // namespace berth::bench
