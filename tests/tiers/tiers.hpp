#pragma once

#include "tests/support/helpers.hpp"

namespace berth::testing {

inline constexpr std::size_t tier_block = 320_KiB;

/// With room for `blocks` of those, and for a device's scratch space.
[[nodiscard]] inline std::string tiered_spec(std::size_t blocks, const std::string& options) {
  return "tiered:capacity=" + std::to_string(blocks * tier_block + 16_KiB) + "," + options;
}

/// Each is filled with its index as the seed.
[[nodiscard]] inline std::vector<Handle> filled_handles(AllocatorInterface& memory, std::size_t count) {
  std::vector<Handle> handles;
  for (std::size_t i = 0; i < count; ++i) handles.push_back(filled_handle(memory, tier_block, i));
  return handles;
}

/// Such as "..#", where the last is resident.
[[nodiscard]] inline std::string residence_of(const std::vector<Handle>& handles) {
  std::string marks;
  for (const Handle& handle : handles) marks += handle.is_resident() ? '#' : '.';
  return marks;
}

}  // namespace berth::testing
