#pragma once

#include <atomic>
#include <cstddef>

#include "tools/python/native/bindings.hpp"

namespace berth::python {

/// The allocators that one runtime on the host has been given. None is ever destroyed, since the runtime may
/// free a block at any time, also at exit. Thread-safe with no GIL, but for `install` and `uninstall`.
class HostHooks {
 public:
  /// Throws `Error` if a runtime that keeps pointers could not use the allocator.
  void install(const PythonAllocator& allocator);
  void uninstall() noexcept { current_ = nullptr; }

  /// Null if the runtime is to use its own allocator. Throws `OutOfMemory`.
  [[nodiscard]] void* allocate(std::size_t bytes, bool zeroed = false) const;
  /// Throws `OutOfMemory` for more than the machine has.
  static void require_possible(std::size_t bytes);
  /// Null for a block of the runtime's own.
  [[nodiscard]] AllocatorInterface* owner_of(const void* pointer) const noexcept;

 private:
  struct Entry {
    std::shared_ptr<AllocatorInterface> memory;
    const Entry* earlier;
  };

  std::atomic<AllocatorInterface*> current_{nullptr};
  std::atomic<const Entry*> latest_{nullptr};
};

}  // namespace berth::python
