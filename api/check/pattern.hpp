#pragma once

#include <cstddef>
#include <cstdint>

#include <berth/backend.hpp>

// Contents that differ for each seed and each position, so that a lost, shifted or shared byte shows. On a
// backend with no bytes nothing is written, and every range has every pattern.

namespace berth::detail {

void write_pattern(Backend& backend, Location start, std::size_t bytes, std::uint64_t seed,
                   Stream stream = {});

[[nodiscard]] bool has_pattern(Backend& backend, Location start, std::size_t bytes, std::uint64_t seed,
                               Stream stream = {});

}  // namespace berth::detail
