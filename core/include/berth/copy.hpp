#pragma once

#include <cstddef>
#include <span>
#include <type_traits>
#include <utility>

#include <berth/completion.hpp>
#include <berth/detail/conversion.hpp>
#include <berth/span.hpp>

BERTH_BEGIN_API
namespace berth {

namespace detail {

Completion copy_elements(const Operand& to, const Operand& from, std::size_t count,
                         const Conversion& conversion, Stream stream);

/// `end` as a `Span` of `T`, or of its own type of element if `T` is void.
template <class T, class End>
[[nodiscard]] auto as_span(End& end) {
  using Bare = std::remove_cv_t<End>;
  if constexpr (HasSpan<End>) {
    const auto span = end.span();
    return as_span<T>(span);
  } else if constexpr (std::is_pointer_v<Bare> && std::is_void_v<std::remove_pointer_t<Bare>>) {
    static_assert(!std::is_pointer_v<Bare>,
                  "berth::copy: a void* does not say whose memory it is; pass the Handle, the Pin, "
                  "Span<T>(allocator, block), or a typed pointer to host memory");
  } else if constexpr (!std::is_void_v<T>) {
    static_assert(std::is_constructible_v<Span<T>, End&>,
                  "berth::copy: an end's elements are not of the type that was written, or it is const, or "
                  "it is no Buffer, View, Span, Handle, Pin, pointer or contiguous container");
    return Span<T>(end);
  } else if constexpr (std::is_same_v<Bare, Handle> || std::is_same_v<Bare, Pin>) {
    static_assert(!std::is_void_v<T>, "berth::copy: a Handle or a Pin has no type; write copy<T, U>");
  } else {
    static_assert(
        requires { Span(end); },
        "berth::copy: an end must be a Buffer, a View, a Span, a Handle, a Pin, a pointer or a contiguous "
        "container");
    return Span(end);
  }
}

}  // namespace detail

/// Copies `count` elements of type `U` to elements of type `T`, between any two places.
///
/// Each end is a `Buffer`, a `View`, a `Span`, a Handle, a Pin, or a pointer or a contiguous container on the
/// host. `T` and `U` may be left out where the ends have types. The ends must not overlap.
///
/// - Equal, trivially copyable types go as bytes. Different arithmetic types go through `convert_scalar`.
/// - Other types need two ends that the host can reach. A container's elements are assigned; anywhere else
///   they are constructed, as by `std::uninitialized_copy`.
///
/// The copy runs after the work on `stream`. That is a stream of the end on a device; if both are, of the
/// destination. If it means nothing to the other end's allocator, the copy also waits for every use that
/// that allocator knows of. A source in host memory must be ready at the call. The call itself waits only
/// where the host must handle the bytes: for the source between two drivers, and for room to stage in.
///
/// Throws `Error`: `size_overflow`; `invalid_argument` for a count past an end, a null pointer or an overlap;
/// `unsupported` for other types on a device; or what the backend throws. Thread-safe.
template <class T = void, class U = void, class Destination, class Source>
Completion copy(Destination&& destination, Source&& source, std::size_t count, Stream stream = {}) {
  const auto to = detail::as_span<T>(destination);
  const auto from = detail::as_span<std::conditional_t<std::is_void_v<U>, void, const U>>(source);
  using To = typename decltype(to)::element_type;
  using From = std::remove_const_t<typename decltype(from)::element_type>;
  static_assert(!std::is_const_v<To>, "berth::copy: the destination is const");
  static_assert(std::is_trivially_copyable_v<To> || !std::is_same_v<std::remove_cvref_t<Destination>, Handle>,
                "berth::copy: a Handle's bytes may move, so its elements must be trivially copyable");

  Completion done = detail::copy_elements(to.operand(), from.operand(), count,
                                          detail::conversion<To, From>(to.holds_objects()), stream);
  if constexpr (detail::HostContainer<Source> && !std::ranges::borrowed_range<Source>) {
    // A temporary would not last.
    if (done.source_lifetime() == SourceLifetime::until_done) done.wait();
  }
  return done;
}

/// The same for all of the source's elements. A bare pointer cannot be the source.
template <class T = void, class U = void, class Destination, class Source>
requires(!std::is_pointer_v<std::remove_cvref_t<Source>>) Completion
    copy(Destination&& destination, Source&& source, Stream stream = {}) {
  const std::size_t count =
      detail::as_span<std::conditional_t<std::is_void_v<U>, void, const U>>(source).size();
  return berth::copy<T, U>(std::forward<Destination>(destination), std::forward<Source>(source), count,
                           stream);
}

}  // namespace berth
BERTH_END_API
