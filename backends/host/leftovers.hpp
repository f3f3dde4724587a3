#pragma once

#include <cstddef>
#include <map>
#include <set>
#include <utility>

#include "backends/host/mappings.hpp"

namespace berth::detail {

/// Unmaps segments, and keeps those that it cannot.
///
/// Neighbouring segments are one mapping to the kernel, so each gap between them makes one more. When the
/// process can afford no more, a segment loses its memory and stays mapped. It then serves as a later
/// segment, or goes with its neighbours. One thread uses this at a time.
class Leftovers {
 public:
  Leftovers() = default;
  Leftovers(const Leftovers&) = delete;
  Leftovers& operator=(const Leftovers&) = delete;
  ~Leftovers();

  /// Throws `Error` with `backend_failure` if even the memory cannot go back.
  void unmap(HostBytes pages);
  /// Writable addresses for a segment, or null.
  [[nodiscard]] std::byte* take(std::size_t length, std::size_t alignment) noexcept;

 private:
  using Runs = std::map<std::byte*, std::size_t>;

  void keep(HostBytes run) noexcept;
  HostBytes forget(Runs::iterator run) noexcept;

  Runs by_address_;
  std::set<std::pair<std::size_t, std::byte*>> by_size_;
};

}  // namespace berth::detail
