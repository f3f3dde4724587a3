#pragma once

#include <concepts>
#include <cstddef>
#include <iterator>
#include <memory>
#include <type_traits>

#include <berth/detail/operand.hpp>

BERTH_BEGIN_API
namespace berth {

namespace detail {

template <class From, class To>
concept AddsConst = std::is_convertible_v<From (*)[], To (*)[]>;  // NOLINT(modernize-avoid-c-arrays)

/// A `Buffer` or a `View`, whose memory may be a device's.
template <class Owner>
concept HasSpan = requires(Owner& owner) {
  owner.span().operand();
};

template <class Container>
concept HostContainer = !HasSpan<Container> && requires(Container & container) {
  std::data(container);
  std::size(container);
};

template <HostContainer Container>
using ContainerElement = std::remove_pointer_t<decltype(std::data(std::declval<Container&>()))>;

}  // namespace detail

/// Names a run of elements on any backend, as an end of `copy`. It owns nothing and pins nothing: what it was
/// made from must outlast it. A bound block may move meanwhile.
template <class T>
class Span {
 public:
  using element_type = T;  // NOLINT(readability-identifier-naming): the standard library's name.

  /// Host memory. A device's pointer needs one of the forms below, which say whose it is.
  explicit Span(T* host, std::size_t count = unlimited) : Span(static_cast<Backend*>(nullptr), host, count) {}
  template <detail::HostContainer Container>
  requires detail::AddsConst<detail::ContainerElement<Container>, T>
  explicit Span(Container& host) : Span(std::data(host), std::size(host)) { holds_objects_ = true; }

  explicit Span(const Handle& handle) noexcept : operand_(detail::Operand::of(handle)) {}
  explicit Span(const Pin& pin) noexcept : operand_(detail::Operand::of(pin)) {}
  /// A raw block. Throws as `size_of` does.
  Span(AllocatorInterface& allocator, const void* block)
      : operand_{.allocator = &allocator,
                 .location = {const_cast<void*>(block)},
                 .bytes = allocator.size_of(block)} {}
  Span(const std::shared_ptr<AllocatorInterface>& allocator, const void* block) : Span(*allocator, block) {}
  /// Memory from outside Berth, in the backend's currency: a `cl_mem`, or a pointer from `cudaMalloc`.
  Span(Backend& backend, const void* memory, std::size_t count) : Span(&backend, memory, count) {}
  Span(const std::shared_ptr<Backend>& backend, const void* memory, std::size_t count)
      : Span(*backend, memory, count) {}

  template <detail::AddsConst<T> U>
  // NOLINTNEXTLINE(google-explicit-constructor): as a pointer converts.
  Span(const Span<U>& other) noexcept : operand_(other.operand_), holds_objects_(other.holds_objects_) {}

  /// `unlimited` for a bare pointer.
  [[nodiscard]] std::size_t size() const noexcept {
    return operand_.bytes == unlimited ? unlimited : operand_.bytes / sizeof(T);
  }

  /// Throws `Error` with `invalid_argument` if that is not inside this one.
  [[nodiscard]] Span subspan(std::size_t first, std::size_t count = unlimited) const {
    Span part = *this;
    part.operand_ = operand_.part(first, count, sizeof(T));
    return part;
  }

  // For `copy` and `Buffer`.
  explicit Span(const detail::Operand& operand) noexcept : operand_(operand) {}
  [[nodiscard]] const detail::Operand& operand() const noexcept { return operand_; }
  /// Whether the elements are known to be alive, as a container's are.
  [[nodiscard]] bool holds_objects() const noexcept { return holds_objects_; }

 private:
  template <class>
  friend class Span;

  Span(Backend* backend, const void* memory, std::size_t count)
      : operand_{.backend = backend,
                 .location = {const_cast<void*>(memory)},
                 .bytes = count == unlimited ? unlimited : detail::checked_bytes(count, sizeof(T))} {}

  detail::Operand operand_;
  bool holds_objects_ = false;
};

template <detail::HostContainer Container>
Span(Container&) -> Span<detail::ContainerElement<Container>>;

}  // namespace berth
BERTH_END_API
