#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "backends/host/mappings.hpp"
#include "core/internal/files.hpp"

namespace berth::detail {

/// Asks the kernel what stands behind the process's pages. Thread-safe.
class PageMap {
 public:
  enum class Backing : std::uint8_t {
    nothing,
    file,  ///< A page of a file, as a read of a mapping brings in.
    own,   ///< The process's own memory, as a write to a private mapping makes. It may be in swap.
  };

  /// Throws `Error` with `unsupported` if there is no /proc.
  PageMap();

  /// One for each page of the system. Throws `Error` with `backend_failure`.
  [[nodiscard]] std::vector<Backing> of(HostBytes pages) const;
  /// The bytes of files that the process has in memory, or 0 if that cannot be read.
  [[nodiscard]] static std::size_t file_bytes() noexcept;
  /// For a forked child, whose descriptor stands for its parent's memory.
  void reopen() noexcept;

 private:
  Descriptor descriptor_;
};

}  // namespace berth::detail
