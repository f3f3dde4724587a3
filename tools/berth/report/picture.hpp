#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "bench/trace/lifetimes.hpp"
#include "tools/berth/report/address_map.hpp"

namespace berth::cli {

/// What the report's charts draw for one trace.
class Picture {
 public:
  /// More blocks than this would not zoom smoothly.
  static constexpr std::size_t most_detail = 100'000;

  explicit Picture(const bench::Trace& trace);

  /// `end` is the event that the run stopped at.
  void add_run(const std::string& name, const bench::Layout& layout, std::size_t end);
  /// With up to `detail` blocks drawn one by one, and all else as fine in proportion.
  [[nodiscard]] bench::Json describe(std::size_t detail) const;

 private:
  struct Run {
    std::string name;
    std::size_t end;
    std::vector<bench::Layout::Level> reserved;
    std::optional<AddressMap> map;
  };

  [[nodiscard]] bench::Json describe_blocks(std::span<const std::size_t> drawn) const;

  const bench::Trace& trace_;
  std::vector<bench::Lifetime> blocks_;
  std::vector<std::size_t> by_prominence_;
  std::vector<bench::Layout::Level> live_;
  std::vector<Run> runs_;
};

}  // namespace berth::cli
