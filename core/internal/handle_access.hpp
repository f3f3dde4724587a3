#pragma once

#include <utility>

#include <berth/allocator_interface.hpp>

namespace berth::detail {

/// Berth's own way into a Handle, a Pin or an allocator.
struct HandleAccess {
  [[nodiscard]] static Binding* binding(const Handle& handle) noexcept { return handle.binding_; }
  [[nodiscard]] static Binding* binding(const Pin& pin) noexcept { return pin.binding_; }
  [[nodiscard]] static Engine& engine(const AllocatorInterface& allocator) noexcept {
    return allocator.engine_;
  }

  /// As `deallocate`, but it says how large the block was: 0 if there was none to free here.
  static std::size_t deallocate(AllocatorInterface& allocator, void* pointer) noexcept {
    return allocator.do_deallocate(pointer);
  }

  /// Another pin on a block that a Handle or a Pin holds.
  [[nodiscard]] static Pin pin(Binding& binding, Stream stream, Access access) {
    return {binding, binding.word.fetch_add(1, std::memory_order_acquire), stream, access};
  }

  // These take a Handle or a Pin apart, and put it together again.

  static Binding* release(Handle& handle) noexcept { return std::exchange(handle.binding_, nullptr); }
  [[nodiscard]] static Handle adopt(Binding* binding) noexcept {
    Handle handle;
    handle.binding_ = binding;
    return handle;
  }

  static std::pair<Binding*, FencedUse*> release(Pin& pin) noexcept {
    return {std::exchange(pin.binding_, nullptr), std::exchange(pin.use_, nullptr)};
  }
  [[nodiscard]] static Pin adopt(Binding& binding, FencedUse* use) noexcept {
    Pin pin(binding);
    pin.use_ = use;
    return pin;
  }
};

}  // namespace berth::detail
