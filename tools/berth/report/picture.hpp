#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "tools/berth/report/address_map.hpp"
#include "tools/explain/findings.hpp"

namespace berth::cli {

/// What the report's charts draw for one trace.
class Picture {
 public:
  /// More blocks than this would not zoom smoothly.
  static constexpr std::size_t most_detail = 100'000;

  struct Run {
    std::string name;
    std::size_t end;  ///< The event that it stopped at.
    std::vector<bench::Layout::Level> reserved;
    std::optional<AddressMap> map;
  };

  Picture(const bench::Trace& trace, const bench::Findings& findings);

  /// Threads may call it side by side.
  [[nodiscard]] Run make_run(const std::string& name, const bench::Layout& layout, std::size_t end) const;
  void add(Run run) { runs_.push_back(std::move(run)); }
  /// With up to `detail` blocks drawn one by one, and all else as fine in proportion.
  [[nodiscard]] bench::Json describe(std::size_t detail) const;

 private:
  [[nodiscard]] bench::Json describe_blocks(std::span<const std::size_t> drawn) const;

  const bench::Trace& trace_;
  std::span<const bench::Lifetime> blocks_;
  std::vector<std::size_t> by_prominence_;
  std::vector<bench::Layout::Level> live_;
  std::vector<Run> runs_;
};

}  // namespace berth::cli
