#pragma once

#include <algorithm>
#include <cstddef>
#include <memory>
#include <optional>
#include <string>

#include <berth/allocator_interface.hpp>

BERTH_BEGIN_API
namespace berth::detail {

/// What the adapters share: an allocator whose blocks are pointers, and the habits of `operator new`.
class PointerSource {
 public:
  enum class Need { address, host_address };

  PointerSource(std::shared_ptr<AllocatorInterface> allocator, Need need, const char* adapter)
      : allocator_(std::move(allocator)) {
    if (allocator_ == nullptr)
      throw Error(ErrorCode::invalid_argument, std::string(adapter) + " needs an allocator");
    const BackendTraits& backend = allocator_->backend()->traits();
    if (backend.addressable && (need == Need::address || backend.host_accessible)) return;
    throw Error(ErrorCode::unsupported, std::string(adapter) + " needs pointers" +
                                            (need == Need::address ? "" : " that the host can use") +
                                            ", and this '" + backend.kind + "' backend has none");
  }
  // With no move: containers go on using an allocator that was moved from.
  PointerSource(const PointerSource&) = default;
  PointerSource& operator=(const PointerSource&) = default;
  ~PointerSource() = default;

  /// Never null, even for zero bytes.
  [[nodiscard]] void* allocate(std::size_t bytes, std::size_t alignment,
                               std::optional<Stream> stream = {}) const {
    return allocator_->allocate(std::max<std::size_t>(bytes, 1), {.alignment = alignment, .stream = stream});
  }
  void deallocate(void* pointer) const noexcept { allocator_->deallocate(pointer); }
  /// Frees a block that work on `stream` may still be using. Failures go to the error handler. If the block
  /// cannot be ordered after that work, it stays live.
  void deallocate(void* pointer, Stream stream) const noexcept {
    if (try_order_after(pointer, stream)) deallocate(pointer);
  }
  [[nodiscard]] const std::shared_ptr<AllocatorInterface>& allocator() const noexcept { return allocator_; }

  friend bool operator==(const PointerSource&, const PointerSource&) noexcept = default;

 private:
  /// Returns whether the block may now be freed.
  [[nodiscard]] bool try_order_after(const void* pointer, Stream stream) const noexcept {
    try {
      allocator_->record_stream(pointer, stream);
      return true;
    } catch (const Error& error) {
      // Such an allocator reuses nothing, and its frees are quiet.
      if (error.code() == ErrorCode::device_lost || error.code() == ErrorCode::forked) return true;
      report_current_exception(*allocator_);
      // No wait helps with a graph, which may use the block at every launch.
      if (is_bad_pointer(error.code()) || error.code() == ErrorCode::capture_unsupported) return false;
    } catch (...) {
      report_current_exception(*allocator_);
    }
    return try_wait_for(stream);
  }

  [[nodiscard]] bool try_wait_for(Stream stream) const noexcept {
    try {
      allocator_->backend()->synchronize(stream);
      return true;
    } catch (...) {
      report_current_exception(*allocator_);
      return false;
    }
  }

  [[nodiscard]] static bool is_bad_pointer(ErrorCode code) noexcept {
    return code == ErrorCode::foreign_pointer || code == ErrorCode::interior_pointer ||
           code == ErrorCode::bound_pointer || code == ErrorCode::already_free;
  }

  std::shared_ptr<AllocatorInterface> allocator_;
};

}  // namespace berth::detail
BERTH_END_API
