#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string_view>

#include <berth/size.hpp>

#include "bench/trace/trace.hpp"

namespace berth::bench {

struct WorkloadOptions {
  std::uint64_t seed = 1;  ///< The same options give the same trace on every machine.
  std::optional<std::size_t> steps{};
  std::size_t size = 8_GiB;  ///< About the peak of live bytes.
};

class Workbench;

struct Workload {
  std::string_view name;
  std::string_view summary;
  std::size_t default_steps;
  void (*run)(Workbench& bench);
};

[[nodiscard]] std::span<const Workload> workloads() noexcept;

/// Throws `Error` with `invalid_argument` for a name that is not known, or options out of range.
[[nodiscard]] Trace generate(std::string_view name, const WorkloadOptions& options);

}  // namespace berth::bench
