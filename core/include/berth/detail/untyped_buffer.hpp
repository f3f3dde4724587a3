#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <span>

#include <berth/detail/hold.hpp>
#include <berth/detail/operand.hpp>

// `Buffer` and `View` without their type, so that their code is compiled once.

BERTH_BEGIN_API
namespace berth::detail {

class UntypedView {
 public:
  /// What a view that is more than a pin must do at its end.
  class Ending;

  UntypedView() noexcept;
  UntypedView(UntypedView&& other) noexcept;
  UntypedView& operator=(UntypedView&& other) noexcept;
  ~UntypedView();

  [[nodiscard]] void* address() const noexcept { return address_; }
  /// These throw `Error` with `unsupported` if it is no address, or none that the host can touch.
  [[nodiscard]] void* as_pointer() const { return is_pointer_ ? address_ : refuse_access(); }
  [[nodiscard]] void* on_host() const { return is_on_host_ ? address_ : refuse_access(); }
  [[nodiscard]] const Operand& operand() const noexcept { return operand_; }
  [[nodiscard]] bool is_copy() const noexcept { return is_copy_; }
  void close();

 private:
  friend class UntypedBuffer;
  friend class Viewer;

  [[noreturn]] static void* refuse_access();
  void swap(UntypedView& other) noexcept;

  void* address_ = nullptr;
  Operand operand_{.bytes = 0};
  bool is_copy_ = false;
  bool is_pointer_ = true;
  bool is_on_host_ = true;
  Hold hold_;
  std::shared_ptr<Ending> ending_;
};

class UntypedBuffer {
 public:
  UntypedBuffer() noexcept = default;
  UntypedBuffer(std::shared_ptr<AllocatorInterface> allocator, std::size_t bytes,
                const AllocateOptions& options);
  UntypedBuffer(std::shared_ptr<AllocatorInterface> allocator, Handle&& handle, std::size_t element_size);
  UntypedBuffer(std::shared_ptr<AllocatorInterface> allocator, void* outside, std::size_t bytes,
                std::function<void(void*)> deleter);
  UntypedBuffer(UntypedBuffer&& other) noexcept { swap(other); }
  UntypedBuffer& operator=(UntypedBuffer&& other) noexcept {
    UntypedBuffer(std::move(other)).swap(*this);
    return *this;
  }
  ~UntypedBuffer() = default;

  [[nodiscard]] std::size_t bytes() const noexcept { return bytes_; }
  [[nodiscard]] std::size_t capacity() const noexcept { return handle_ ? handle_.size() : bytes_; }
  [[nodiscard]] const std::shared_ptr<AllocatorInterface>& allocator() const noexcept { return allocator_; }
  [[nodiscard]] const Handle& handle() const noexcept { return handle_; }
  /// Throws `Error` with `being_edited`.
  [[nodiscard]] Operand operand() const;

  void resize(std::size_t bytes, const AllocateOptions& options);
  /// Puts the contents in a new block of `bytes`.
  void rehouse(std::shared_ptr<AllocatorInterface> allocator, std::size_t bytes,
               const AllocateOptions& options);
  void fill(std::span<const std::byte> element, Stream stream);
  [[nodiscard]] UntypedView pin(Stream stream) const;
  /// `where` is null for the host.
  [[nodiscard]] UntypedView view(const std::shared_ptr<AllocatorInterface>& where, Stream stream,
                                 std::size_t alignment) const;
  [[nodiscard]] UntypedView edit(const std::shared_ptr<AllocatorInterface>& where, Stream stream,
                                 std::size_t alignment);

 private:
  void swap(UntypedBuffer& other) noexcept;

  std::shared_ptr<AllocatorInterface> allocator_;
  Handle handle_;
  std::shared_ptr<OutsideMemory> wrapped_;  ///< Shared with views, which may outlive the buffer.
  std::weak_ptr<void> edit_;  ///< Lasts while the elements are mapped, or are in a copy, for writing.
  std::size_t bytes_ = 0;
  std::size_t alignment_ = 0;  ///< The largest that was asked for.
};

}  // namespace berth::detail
BERTH_END_API
