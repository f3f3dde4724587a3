#pragma once

#include <algorithm>
#include <cstddef>
#include <functional>
#include <memory>
#include <span>
#include <type_traits>

#include <berth/span.hpp>
#include <berth/view.hpp>

BERTH_BEGIN_API
namespace berth {

/// An array on any backend, held by a Handle, so that a rebalance may move it. Move-only.
///
/// Const members may be called from many threads at once. A member that throws leaves the buffer as it was:
/// `OutOfMemory`, or `Error` with `size_overflow`, `invalid_argument` or what the backend throws.
///
/// New elements are uninitialised unless the `AllocateOptions` say `zeroed`. The result is ready in the order
/// of their stream, a stream of the new block's backend. With none, `resize` and `migrate` wait on the host.
template <class T>
class Buffer {
  static_assert(std::is_trivially_copyable_v<T> && !std::is_const_v<T>,
                "berth::Buffer: a rebalance moves bytes, so T must be trivially copyable, and not const");

 public:
  /// Empty, with no allocator.
  Buffer() noexcept = default;
  Buffer(std::shared_ptr<AllocatorInterface> allocator, std::size_t count,
         const AllocateOptions& options = {})
      : untyped_(std::move(allocator), bytes_for(count), aligned(options)) {}
  /// Takes over one of the allocator's Handles, with as many elements as fit.
  Buffer(std::shared_ptr<AllocatorInterface> allocator, Handle&& handle)
      : untyped_(std::move(allocator), std::move(handle), sizeof(T)) {}

  /// Wraps memory from outside Berth, of the kind that `allocator` gives: a `cl_mem`, say. It never moves.
  /// With a deleter it is adopted, and else it must outlive the buffer and its views. Growing or migrating
  /// leaves it for a block of the allocator's. Letting go of it waits for the work that has used it.
  [[nodiscard]] static Buffer wrap(const std::shared_ptr<AllocatorInterface>& allocator, void* memory,
                                   std::size_t count, std::function<void(void*)> deleter = {}) {
    Buffer buffer;
    buffer.untyped_ = detail::UntypedBuffer(allocator, memory, bytes_for(count), std::move(deleter));
    return buffer;
  }
  /// Borrows host memory. With no allocator the buffer can grow only after `migrate`.
  [[nodiscard]] static Buffer wrap(std::span<T> host) { return wrap(nullptr, host.data(), host.size()); }

  [[nodiscard]] std::size_t size() const noexcept { return size_bytes() / sizeof(T); }
  [[nodiscard]] std::size_t size_bytes() const noexcept { return untyped_.bytes(); }
  [[nodiscard]] bool empty() const noexcept { return size_bytes() == 0; }
  /// How far it can grow where it is.
  [[nodiscard]] std::size_t capacity() const noexcept { return untyped_.capacity() / sizeof(T); }
  [[nodiscard]] const std::shared_ptr<AllocatorInterface>& allocator() const noexcept {
    return untyped_.allocator();
  }
  /// Empty while it wraps outside memory.
  [[nodiscard]] const Handle& handle() const noexcept { return untyped_.handle(); }

  /// For `copy`. Good until the next resize or migration.
  [[nodiscard]] Span<T> span() { return Span<T>(untyped_.operand()); }
  [[nodiscard]] Span<const T> span() const { return Span<const T>(untyped_.operand()); }

  /// Keeps the contents, as every stream leaves them. Past the capacity it takes a new block, beside the old
  /// one for the moment. Shrinking keeps the block.
  void resize(std::size_t count, const AllocateOptions& options = {}) {
    untyped_.resize(bytes_for(count), aligned(options));
  }
  void shrink_to_fit(const AllocateOptions& options = {}) {
    if (size() != capacity()) migrate(allocator(), options);
  }
  /// Moves the contents, as every stream leaves them, to a block of `allocator`, on any backend.
  void migrate(const std::shared_ptr<AllocatorInterface>& allocator, const AllocateOptions& options = {}) {
    untyped_.rehouse(allocator, size_bytes(), aligned(options));
  }

  /// Enqueues setting every element.
  void fill(const T& value, Stream stream = {}) {
    untyped_.fill(std::as_bytes(std::span(&value, 1)), stream);
  }

  /// For work on a stream of its own backend. Never a copy, and it waits for no other stream.
  View<T> pin(Stream stream = {}) { return View<T>(untyped_.pin(stream)); }
  View<const T> pin(Stream stream = {}) const { return View<const T>(untyped_.pin(stream)); }

  /// For reading on a stream of the backend of `where`, which supplies the room if a copy is needed; with
  /// none, on the host. It comes after the buffer's uses on every stream. Do not change the buffer meanwhile.
  View<const T> view(const std::shared_ptr<AllocatorInterface>& where = nullptr, Stream stream = {}) const {
    return View<const T>(untyped_.view(where, stream, alignof(T)));
  }
  /// The same for reading and writing. If the view is a copy or a mapping, the other members that use the
  /// elements throw `Error` with `being_edited` until it ends.
  View<T> edit(const std::shared_ptr<AllocatorInterface>& where = nullptr, Stream stream = {}) {
    return View<T>(untyped_.edit(where, stream, alignof(T)));
  }

 private:
  [[nodiscard]] static std::size_t bytes_for(std::size_t count) {
    return detail::checked_bytes(count, sizeof(T));
  }

  [[nodiscard]] static AllocateOptions aligned(AllocateOptions options) noexcept {
    // A bad alignment is left for the allocator to name.
    if ((options.alignment & (options.alignment - 1)) == 0)
      options.alignment = std::max(options.alignment, alignof(T));
    return options;
  }

  detail::UntypedBuffer untyped_;
};

}  // namespace berth
BERTH_END_API
