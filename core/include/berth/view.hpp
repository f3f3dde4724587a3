#pragma once

#include <cstddef>
#include <utility>

#include <berth/detail/untyped_buffer.hpp>
#include <berth/span.hpp>

BERTH_BEGIN_API
namespace berth {

/// A `Buffer`'s elements, held still where the host or some backend can use them: in place if it reaches
/// them, and else as a copy, which a view from `edit` writes back when it ends. It keeps the elements alive,
/// even past the Buffer's end, but does not follow a resize or a migration. Its stream must outlast it.
template <class T>
class [[nodiscard]] View {
 public:
  View() noexcept = default;
  explicit View(detail::UntypedView untyped) noexcept : untyped_(std::move(untyped)) {}

  /// In the currency of the backend that the view is for.
  [[nodiscard]] void* get() const noexcept { return untyped_.address(); }
  [[nodiscard]] std::size_t size() const noexcept { return untyped_.operand().bytes / sizeof(T); }
  [[nodiscard]] bool empty() const noexcept { return size() == 0; }
  /// For `copy`.
  [[nodiscard]] Span<T> span() const noexcept { return Span<T>(untyped_.operand()); }
  [[nodiscard]] bool is_copy() const noexcept { return untyped_.is_copy(); }

  /// For the host or a CUDA kernel. For a `cl_mem` it throws `Error` with `unsupported`.
  [[nodiscard]] T* data() const { return static_cast<T*>(untyped_.as_pointer()); }
  // These throw that unless the host can touch the elements.
  [[nodiscard]] T* begin() const { return static_cast<T*>(untyped_.on_host()); }
  [[nodiscard]] T* end() const { return begin() + size(); }
  [[nodiscard]] T& operator[](std::size_t index) const { return begin()[index]; }

  /// Ends the view early, and waits for any write back. If that fails, it throws and the view stays open.
  /// The destructor can only tell the error handler.
  void close() { untyped_.close(); }

 private:
  detail::UntypedView untyped_;
};

}  // namespace berth
BERTH_END_API
