#include <berth/detail/operand.hpp>

#include "core/internal/handle_access.hpp"

namespace berth::detail {

Operand Operand::of(const Handle& handle) noexcept {
  return {.binding = HandleAccess::binding(handle), .bytes = handle.size()};
}

Operand Operand::of(const Pin& pin) noexcept {
  return {.binding = HandleAccess::binding(pin), .bytes = pin.size()};
}

Operand Operand::part(std::size_t first, std::size_t count, std::size_t element_size) const {
  const std::size_t skipped = checked_bytes(first, element_size);
  const std::size_t wanted = count == unlimited ? 0 : checked_bytes(count, element_size);
  if (skipped + wanted > bytes) {
    throw Error(ErrorCode::invalid_argument,
                "element " + std::to_string(first) +
                    (count == unlimited ? "" : " and " + std::to_string(count) + " from there") +
                    " cannot be had from a span of " + std::to_string(bytes / element_size));
  }
  Operand result = *this;
  result.location = location + skipped;
  if (count != unlimited) {
    result.bytes = wanted;
  } else if (bytes != unlimited) {
    result.bytes -= skipped;
  }
  return result;
}

std::size_t checked_bytes(std::size_t count, std::size_t element_size) {
  if (count > PTRDIFF_MAX / element_size) {
    throw Error(ErrorCode::size_overflow, "no object can have " + std::to_string(count) + " elements of " +
                                              std::to_string(element_size) +
                                              " bytes; was a negative number converted?");
  }
  return count * element_size;
}

}  // namespace berth::detail
