#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "tools/explain/findings.hpp"

namespace berth::bench {

/// What some blocks hold at the peaks of two runs.
struct Change {
  std::string name;  ///< In the new run, if they are in it.
  std::size_t old_bytes = 0;
  std::size_t new_bytes = 0;

  [[nodiscard]] std::int64_t growth() const noexcept {
    return static_cast<std::int64_t>(new_bytes - old_bytes);
  }
};

/// Those groups that differ, with the most growth first. Call sites are matched even if an edit has moved
/// their lines, or the script has another name.
[[nodiscard]] std::vector<Change> changes_between(std::span<const BlockGroup> old_groups,
                                                  std::span<const BlockGroup> new_groups);

/// How much a peak may grow.
class GrowthLimit {
 public:
  /// Reads a share such as "5%", or a size. Throws `Error` with `invalid_argument`.
  explicit GrowthLimit(std::string_view text);

  [[nodiscard]] std::size_t bytes_for(std::size_t old_peak) const noexcept;

 private:
  double percent_ = 0;
  std::size_t bytes_ = 0;
};

/// One of the two runs.
struct ComparedRun {
  ComparedRun(std::string own_path, Trace own_trace, const Registry& registry)
      : path(std::move(own_path)), trace(std::move(own_trace)), findings(findings_of(trace, registry)) {}

  std::string path;
  Trace trace;
  Findings findings;
};

struct Difference {
  Difference(const ComparedRun& old_run, const ComparedRun& new_run, const std::optional<GrowthLimit>& limit);

  [[nodiscard]] bool passes() const noexcept {
    return !most_growth || peak.new_bytes <= peak.old_bytes ||
           peak.new_bytes - peak.old_bytes <= *most_growth;
  }

  Change peak;
  std::vector<Change> sites;
  std::vector<Change> categories;
  std::optional<std::size_t> most_growth;
};

}  // namespace berth::bench
