#include <array>
#include <cstring>
#include <tuple>
#include <utility>

#include <berth/detail/conversion.hpp>

namespace berth::detail {
namespace {

/// In the order of `ScalarType`.
using Scalars = std::tuple<bool, std::int8_t, std::uint8_t, std::int16_t, std::uint16_t, std::int32_t,
                           std::uint32_t, std::int64_t, std::uint64_t, float, double>;

template <std::size_t Pair>
void convert_all(void* __restrict to, const void* __restrict from, std::size_t count) {
  using T = std::tuple_element_t<Pair / scalar_type_count, Scalars>;
  using U = std::tuple_element_t<Pair % scalar_type_count, Scalars>;
  static_assert(static_cast<std::size_t>(scalar_type_of<T>()) == Pair / scalar_type_count);
  // The vectoriser takes bytes where it does not take bools.
  using Stored = std::conditional_t<std::is_same_v<U, bool>, std::uint8_t, U>;
  for (std::size_t i = 0; i < count; ++i) {
    // By memcpy, since the caller's `long long` is not this `std::int64_t`.
    Stored value;
    std::memcpy(&value, static_cast<const std::byte*>(from) + i * sizeof(U), sizeof(U));
    const T converted = convert_scalar<T>(value);
    std::memcpy(static_cast<std::byte*>(to) + i * sizeof(T), &converted, sizeof(T));
  }
}

template <std::size_t... Pairs>
constexpr std::array<HostLoop, sizeof...(Pairs)> loops_for(std::index_sequence<Pairs...> /*pairs*/) {
  return {convert_all<Pairs>...};
}

}  // namespace

HostLoop scalar_loop(ScalarType to, ScalarType from) noexcept {
  static constexpr auto loops = loops_for(std::make_index_sequence<scalar_type_count * scalar_type_count>());
  return loops[static_cast<std::size_t>(to) * scalar_type_count + static_cast<std::size_t>(from)];
}

}  // namespace berth::detail
