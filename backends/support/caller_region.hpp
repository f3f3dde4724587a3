#pragma once

#include <string>

#include <berth/caller_memory.hpp>
#include <berth/error.hpp>

namespace berth::detail {

/// Fills in the traits for a caller's region, and returns its first aligned address. Throws `Error` with
/// `invalid_argument`.
inline std::uintptr_t describe_region(const Region& region, BackendTraits& traits) {
  const auto base = reinterpret_cast<std::uintptr_t>(region.base);
  if (base == 0) throw Error(ErrorCode::invalid_argument, "the region's base is null");
  if (region.size > unlimited - base)
    throw Error(ErrorCode::invalid_argument, "the region runs past the last address");
  const std::size_t padding = align_up(base, traits.alignment) - base;
  if (region.size <= padding) {
    throw Error(ErrorCode::invalid_argument, "a region of " + std::to_string(region.size) +
                                                 " bytes has none left once aligned to " +
                                                 std::to_string(traits.alignment));
  }
  traits.total_bytes = region.size - padding;
  traits.is_region = true;
  return base + padding;
}

}  // namespace berth::detail
