#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <new>
#include <type_traits>

#include <berth/scalar_type.hpp>

BERTH_BEGIN_API
namespace berth::detail {

using HostLoop = void (*)(void* to, const void* from, std::size_t count);

/// Compiled into the library, so that it is vectorised whatever the caller's flags.
[[nodiscard]] HostLoop scalar_loop(ScalarType to, ScalarType from) noexcept;

/// How one type of element becomes another.
struct Conversion {
  enum class Kind : std::uint8_t {
    bytes,
    scalars,  ///< By a kernel, or by `loop`.
    numbers,  ///< By `loop`, on the way to or from any backend.
    objects,  ///< By `loop`, between two places that the host can reach.
  };

  Kind kind = Kind::bytes;
  std::size_t to_size = 1;
  std::size_t from_size = 1;
  HostLoop loop = nullptr;
  ScalarType to_type{};
  ScalarType from_type{};
};

template <class T, class U>
void convert_numbers(void* to, const void* from, std::size_t count) {
  for (std::size_t i = 0; i < count; ++i)
    static_cast<T*>(to)[i] = convert_scalar<T>(static_cast<const U*>(from)[i]);
}

template <class T, class U>
void construct_objects(void* to, const void* from, std::size_t count) {
  std::uninitialized_copy_n(static_cast<const U*>(from), count, static_cast<T*>(to));
}

template <class T, class U>
void assign_objects(void* to, const void* from, std::size_t count) {
  for (std::size_t i = 0; i < count; ++i)
    static_cast<T*>(to)[i] = static_cast<T>(static_cast<const U*>(from)[i]);
}

template <class T, class U>
[[nodiscard]] Conversion conversion([[maybe_unused]] bool destination_holds_objects) noexcept {
  using Kind = Conversion::Kind;
  if constexpr (std::is_same_v<T, U> && std::is_trivially_copyable_v<T>) {
    return {Kind::bytes, sizeof(T), sizeof(U)};
  } else if constexpr (Scalar<T> && Scalar<U>) {
    constexpr ScalarType to = scalar_type_of<T>();
    constexpr ScalarType from = scalar_type_of<U>();
    if (to == from) return {Kind::bytes, sizeof(T), sizeof(U)};
    return {Kind::scalars, sizeof(T), sizeof(U), scalar_loop(to, from), to, from};
  } else if constexpr (std::is_arithmetic_v<T> && std::is_arithmetic_v<U>) {
    return {Kind::numbers, sizeof(T), sizeof(U), convert_numbers<T, U>};
  } else {
    static_assert(std::is_constructible_v<T, const U&>, "berth::copy: T cannot be constructed from U");
    if constexpr (std::is_move_assignable_v<T>) {
      if (destination_holds_objects) return {Kind::objects, sizeof(T), sizeof(U), assign_objects<T, U>};
    }
    return {Kind::objects, sizeof(T), sizeof(U), construct_objects<T, U>};
  }
}

}  // namespace berth::detail
BERTH_END_API
