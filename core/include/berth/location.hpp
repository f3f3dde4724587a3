#pragma once

#include <cstddef>

namespace berth {

/// A place in a backend's memory. It is a pair because not every backend has addresses: nothing can be
/// added to a `cl_mem`. `Location{pointer}` names the start of any block.
struct Location {
  void* segment = nullptr;  ///< What the backend returned: a base address, or a parent buffer.
  std::size_t offset = 0;

  friend constexpr bool operator==(const Location&, const Location&) noexcept = default;
  friend constexpr Location operator+(Location location, std::size_t bytes) noexcept {
    return {location.segment, location.offset + bytes};
  }
};

/// One copy within a backend.
struct Transfer {
  Location to;
  Location from;
  std::size_t bytes = 0;
};

}  // namespace berth
