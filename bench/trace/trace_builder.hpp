#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <unordered_map>
#include <vector>

#include "bench/trace/trace.hpp"

namespace berth::bench {

/// Turns a file's own names for blocks and streams into a `Trace`, and keeps its totals.
class TraceBuilder {
 public:
  /// The size of the live block that the file calls `key`, if there is one.
  [[nodiscard]] std::optional<std::size_t> live_size(std::uint64_t key) const;

  /// `key` must not be live. Throws `TraceError` if a total would overflow.
  void allocate(std::uint64_t key, std::size_t bytes, std::uint64_t stream);
  /// `key` must be live.
  void free(std::uint64_t key);
  void end_step() noexcept { ++trace_.steps; }

  [[nodiscard]] Trace finish(std::string format) &&;

 private:
  Trace trace_;
  std::unordered_map<std::uint64_t, Event> live_;
  std::unordered_map<std::uint64_t, std::uint16_t> streams_;
  std::vector<std::uint32_t> spare_slots_;
  std::size_t live_bytes_ = 0;
};

}  // namespace berth::bench
