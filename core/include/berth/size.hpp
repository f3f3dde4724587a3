#pragma once

#include <cstddef>
#include <limits>
#include <string>
#include <string_view>

#include <berth/detail/api.hpp>

BERTH_BEGIN_API
namespace berth {

static_assert(sizeof(std::size_t) == 8, "Berth's sizes are 64-bit");

/// The value of a capacity or a budget that is not set.
inline constexpr std::size_t unlimited = std::numeric_limits<std::size_t>::max();

/// Reads `4096`, `64KiB`, `1.5GiB` or `2GB`, in any letter case. A fraction of a byte is dropped.
/// Throws `Error` with `invalid_spec`.
[[nodiscard]] std::size_t parse_size(std::string_view text);

/// Writes a size for people, such as "1.50 GiB".
[[nodiscard]] std::string format_size(std::size_t bytes);

/// Rounds up to a multiple of `alignment`, which is a power of two.
[[nodiscard]] constexpr std::size_t align_up(std::size_t value, std::size_t alignment) noexcept {
  return (value + alignment - 1) & ~(alignment - 1);
}

/// Rounds down to a multiple of `alignment`, which is a power of two.
[[nodiscard]] constexpr std::size_t align_down(std::size_t value, std::size_t alignment) noexcept {
  return value & ~(alignment - 1);
}

inline namespace literals {
constexpr std::size_t operator""_KiB(unsigned long long count) noexcept { return count << 10U; }
constexpr std::size_t operator""_MiB(unsigned long long count) noexcept { return count << 20U; }
constexpr std::size_t operator""_GiB(unsigned long long count) noexcept { return count << 30U; }
}  // namespace literals

}  // namespace berth
BERTH_END_API
