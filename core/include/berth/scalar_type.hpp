#pragma once

#include <cstddef>
#include <cstdint>
#include <limits>
#include <type_traits>

#include <berth/detail/api.hpp>

BERTH_BEGIN_API
namespace berth {

/// The arithmetic types that kernels convert between. The numbers never change.
enum class ScalarType : std::uint8_t {
  boolean,
  int8,
  uint8,
  int16,
  uint16,
  int32,
  uint32,
  int64,
  uint64,
  float32,
  float64,
};

/// Converts one number as `copy` does on every backend. It is `static_cast`, except where that is undefined:
/// a floating-point value that an integer type cannot hold gives the nearest one that it can, and NaN gives
/// 0.
template <class T, class U>
requires std::is_arithmetic_v<T> && std::is_arithmetic_v<U>
[[nodiscard]] constexpr T convert_scalar(U value) noexcept {
  if constexpr (std::is_floating_point_v<U> && std::is_integral_v<T> && !std::is_same_v<T, bool>) {
    using Limits = std::numeric_limits<T>;
    constexpr T half_range = Limits::max() / 2 + 1;
    constexpr U least = static_cast<U>(Limits::min());
    constexpr U too_large = static_cast<U>(half_range) * 2;
    // Selects and no branches, so that a loop of these is vectorised.
    const U raised = value < least ? least : value;
    const T converted = static_cast<T>(raised < too_large ? raised : U{0});
    return value >= too_large ? Limits::max() : converted;
  } else {
    return static_cast<T>(value);  // NOLINT(bugprone-signed-char-misuse): here it is a number.
  }
}

namespace detail {

inline constexpr std::size_t scalar_type_count = 11;

template <class T>
concept Scalar = std::is_arithmetic_v<T> && sizeof(T) <= 8 && (std::is_integral_v<T> || sizeof(T) >= 4);

template <Scalar T>
[[nodiscard]] constexpr ScalarType scalar_type_of() noexcept {
  if (std::is_same_v<T, bool>) return ScalarType::boolean;
  if (std::is_floating_point_v<T>) return sizeof(T) == 4 ? ScalarType::float32 : ScalarType::float64;
  constexpr int width = __builtin_ctz(sizeof(T));
  return static_cast<ScalarType>(1 + 2 * width + (std::is_signed_v<T> ? 0 : 1));
}

[[nodiscard]] constexpr bool is_floating(ScalarType type) noexcept { return type >= ScalarType::float32; }

[[nodiscard]] constexpr bool is_signed_integer(ScalarType type) noexcept {
  return !is_floating(type) && static_cast<unsigned>(type) % 2 == 1;
}

[[nodiscard]] constexpr std::size_t size_of(ScalarType type) noexcept {
  if (is_floating(type)) return type == ScalarType::float32 ? 4 : 8;
  return type == ScalarType::boolean ? 1 : std::size_t{1} << (static_cast<unsigned>(type) - 1) / 2;
}

}  // namespace detail
}  // namespace berth
BERTH_END_API
