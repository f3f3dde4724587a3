#pragma once

#include <cstddef>
#include <string_view>

#include "core/internal/text.hpp"

// The limits on named pools, which a trace has to keep too.

namespace berth::detail {

/// Each needs two of a block's ids for its pool, and a runtime's streams need some too.
inline constexpr std::size_t most_named_pools = 800;
inline constexpr std::size_t longest_pool_name = 200;

[[nodiscard]] inline bool can_name_a_pool(std::string_view name) {
  return name.size() <= longest_pool_name && printable(name) == name;
}

}  // namespace berth::detail
