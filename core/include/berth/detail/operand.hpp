#pragma once

#include <cstddef>
#include <optional>

#include <berth/allocator_interface.hpp>

namespace berth::detail {
class OutsideMemory;
}  // namespace berth::detail

BERTH_BEGIN_API
namespace berth::detail {

/// A `Span` without its type. At most one of the first four is set; with none it is the host's own memory.
struct Operand {
  Binding* binding = nullptr;               ///< A bound block.
  AllocatorInterface* allocator = nullptr;  ///< A raw block's.
  OutsideMemory* wrapped = nullptr;         ///< What a `Buffer` wraps.
  Backend* backend = nullptr;               ///< That of any other memory from outside Berth.
  Location location{};                      ///< For a bound block, only the offset.
  std::size_t bytes = unlimited;
  std::optional<Stream> stream{};  ///< The one to use it on, if not that of the call.
  bool after_all_uses = false;     ///< Wait for its uses on other streams too.

  [[nodiscard]] static Operand of(const Handle& handle) noexcept;
  [[nodiscard]] static Operand of(const Pin& pin) noexcept;
  /// Throws `Error` with `invalid_argument` if the part is not inside. `count` may be `unlimited`: the rest.
  [[nodiscard]] Operand part(std::size_t first, std::size_t count, std::size_t element_size) const;
};

/// Throws `Error` with `size_overflow` if no object can be this large.
[[nodiscard]] std::size_t checked_bytes(std::size_t count, std::size_t element_size);

}  // namespace berth::detail
BERTH_END_API
