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
  PageMap(const PageMap&) = delete;
  PageMap& operator=(const PageMap&) = delete;
  ~PageMap() { close_own(); }

  /// One for each page of the system. Throws `Error` with `backend_failure`.
  [[nodiscard]] std::vector<Backing> of(HostBytes pages) const;
  /// The bytes of files that the process has in memory, or 0 if that cannot be read.
  [[nodiscard]] static std::size_t file_bytes() noexcept;
  /// For a forked child, whose descriptor stands for its parent's memory.
  void reopen() noexcept;

 private:
  [[nodiscard]] bool is_open() const noexcept {
    return descriptor_ >= 0 && identity_of(descriptor_) == identity_;
  }
  void close_own() const noexcept;

  int descriptor_ = -1;
  FileIdentity identity_;
};

}  // namespace berth::detail
