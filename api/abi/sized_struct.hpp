#pragma once

#include <algorithm>
#include <cstddef>
#include <cstring>
#include <string>
#include <type_traits>
#include <vector>

#include <berth/error.hpp>

// Structs that carry their size, from a program that may be older or newer than the library.

namespace berth::detail {

template <class T>
void require_sized(const T* given, const char* name, ErrorCode code = ErrorCode::invalid_argument) {
  constexpr std::size_t largest = 4096;
  if (given == nullptr) throw Error(code, std::string("the ") + name + " is NULL");
  if (given->struct_size > sizeof(std::size_t) && given->struct_size <= largest &&
      given->struct_size % alignof(T) == 0)
    return;
  throw Error(code, std::string("the ") + name + " has a struct_size of " +
                        std::to_string(given->struct_size) +
                        "; set it to the struct's sizeof, as BERTH_STRUCT does");
}

/// Members that an older program lacks are zero. A newer one's must be, or it asks for what cannot be given.
template <class T>
[[nodiscard]] T read_sized(const T* given, const char* name, ErrorCode if_bad = ErrorCode::invalid_argument,
                           ErrorCode if_newer = ErrorCode::unsupported) {
  static_assert(std::has_unique_object_representations_v<T>, "a later member could hide in the padding");
  if (given != nullptr && given->struct_size == sizeof(T)) return *given;
  require_sized(given, name, if_bad);
  const auto* const bytes = reinterpret_cast<const std::byte*>(given);
  const std::size_t known = std::min(given->struct_size, sizeof(T));
  if (std::any_of(bytes + known, bytes + given->struct_size,
                  [](std::byte byte) { return byte != std::byte{0}; }))
    throw Error(if_newer, std::string("the ") + name + " sets members of a later version of Berth");
  T result{};
  std::memcpy(&result, given, known);
  return result;
}

/// The same for options that may be null, which are then all zero.
template <class T>
[[nodiscard]] T read_sized_or_zero(const T* given, const char* name) {
  return given != nullptr ? read_sized(given, name) : T{};
}

/// As `read_sized` for an array, whose step is the size that its first element says.
template <class T>
[[nodiscard]] std::vector<T> read_sized_array(const T* first, std::size_t count, const char* name) {
  std::vector<T> items;
  if (count != 0) require_sized(first, name);
  for (std::size_t i = 0; i < count; ++i) {
    const auto* const item =
        reinterpret_cast<const T*>(reinterpret_cast<const std::byte*>(first) + i * first->struct_size);
    if (item->struct_size != first->struct_size)
      throw Error(ErrorCode::invalid_argument,
                  std::string("each ") + name + " needs its struct_size, as BERTH_STRUCT sets it");
    items.push_back(read_sized(item, name));
  }
  return items;
}

/// `target` has passed `require_sized`. Members that only a newer program has become zero.
template <class T>
void write_sized(T* target, T value) noexcept {
  value.struct_size = target->struct_size;
  std::memset(static_cast<void*>(target), 0, value.struct_size);
  std::memcpy(target, &value, std::min(value.struct_size, sizeof(T)));
}

}  // namespace berth::detail
