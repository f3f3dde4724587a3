#pragma once

#include <memory>

#include <berth/allocator_interface.hpp>

namespace berth::detail {

/// The allocators that are a default, or were one and may still have blocks. A program that frees through
/// "the default" may reach another of them than it allocated from, and that one asks here. Thread-safe.
class DefaultAllocators {
 public:
  /// Keeps `allocator` alive until it has no raw block and no other owner. Returns the pointer that it keeps,
  /// which is never one from `prune_after`: hold that one, or those would nest with each swap.
  [[nodiscard]] static std::shared_ptr<AllocatorInterface> add(
      const std::shared_ptr<AllocatorInterface>& allocator);
  /// Lets go of those that have neither.
  static void prune() noexcept;
  /// Another pointer to `allocator`, whose last copy prunes. So a default that is swapped out while it has no
  /// block ends as soon as the caller has let go of it.
  [[nodiscard]] static std::shared_ptr<AllocatorInterface> prune_after(
      std::shared_ptr<AllocatorInterface> allocator);

  /// The one with a live block at `pointer`, or null.
  [[nodiscard]] static std::shared_ptr<AllocatorInterface> owner_of(const void* pointer);
  /// Frees the block in `owner`. Returns false if that is null.
  [[nodiscard]] static bool free_in(std::shared_ptr<AllocatorInterface> owner, void* pointer);
};

}  // namespace berth::detail
