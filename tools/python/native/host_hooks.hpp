#pragma once

#include <atomic>
#include <cstddef>

#include "core/internal/idle_bound.hpp"
#include "core/internal/tensor_access.hpp"
#include "tools/python/native/bindings.hpp"

namespace berth::python {

/// The outermost of PyTorch's operators that a thread is in.
struct RunningOperator {
  [[nodiscard]] static RunningOperator& of_this_thread() noexcept;

  int depth = 0;
  const AllocatorInterface* allocator = nullptr;  ///< The one that is told of it, if any.
  detail::Operation operation;
};

/// An allocator that a runtime on the host has been given. None is ever destroyed, since the runtime may free
/// a block at any time, also at exit. Thread-safe with no GIL, but for `of`.
class Installed {
 public:
  /// Throws `Error` if a runtime that keeps pointers could not use the allocator.
  [[nodiscard]] static Installed& of(const PythonAllocator& allocator);
  /// Null for a block of a runtime's own.
  [[nodiscard]] static Installed* owner_of(const void* pointer) noexcept;
  /// Null unless PyTorch has one now.
  [[nodiscard]] static const Installed* under_torch() noexcept;
  /// For when the program has set a limit on its addresses or its data.
  static void follow_limits() noexcept;

  // These throw `OutOfMemory`.
  [[nodiscard]] void* allocate(std::size_t bytes, bool zeroed = false) const;
  [[nodiscard]] void* reallocate(void* block, std::size_t bytes);
  void deallocate(void* block) noexcept;

  /// From here on the allocator is told which blocks are tensors, so that they can spill in place.
  void serve_tensors() noexcept { serves_tensors_ = true; }
  [[nodiscard]] void* allocate_tensor(std::size_t bytes) const;
  /// Null unless it would spill in place.
  [[nodiscard]] void* map_tensor_file(const char* path, std::size_t bytes) const;
  void deallocate_tensor(void* block) noexcept;

  [[nodiscard]] const PythonAllocator& allocator() const noexcept { return allocator_; }
  void allow_huge_pages(bool is_allowed) const noexcept;

 private:
  friend class HostHooks;

  Installed(PythonAllocator allocator, Installed* earlier) noexcept
      : allocator_(std::move(allocator)), earlier_(earlier) {}

  void note_freed(std::size_t bytes) noexcept;
  /// Null unless this thread is in one that the allocator is told of.
  [[nodiscard]] detail::Operation* running_operation() const noexcept;

  static inline std::atomic<Installed*> latest{nullptr};

  PythonAllocator allocator_;
  Installed* earlier_;
  std::atomic<int> runtimes_{0};  ///< That allocate from it now.
  std::atomic<bool> serves_tensors_{false};
  std::atomic<std::size_t> freed_unseen_{0};
  detail::IdleBound idle_;
};

/// Which allocator one runtime on the host has now.
class HostHooks {
 public:
  /// With null, the runtime is to use its own. The caller has the GIL. Throws as `Installed::of` does.
  void install(const PythonAllocator* allocator);
  [[nodiscard]] const Installed* current() const noexcept { return current_; }

 private:
  std::atomic<Installed*> current_{nullptr};
};

}  // namespace berth::python
