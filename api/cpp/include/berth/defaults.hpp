#pragma once

#include <memory>
#include <string_view>

#include <berth/allocator_interface.hpp>

// The process's shared allocators: one for each backend spec, however that is spelt. All is thread-safe.

BERTH_BEGIN_API
namespace berth {

/// It is made at first use, with the policy in `BERTH_POLICY`, or else `caching`. Pinned memory
/// (`kind=pinned` or `kind=mapped`) takes its policy from `BERTH_PINNED_POLICY` instead, so that a capacity
/// meant for a device does not lock as much of the host. Throws as `make_allocator` does.
[[nodiscard]] std::shared_ptr<AllocatorInterface> default_allocator(std::string_view backend = "host");

/// The default for this backend with `kind=pinned`.
[[nodiscard]] std::shared_ptr<AllocatorInterface> default_pinned_allocator(std::string_view backend = "cuda");

/// Returns the one before, or null if none was made yet. After null, the next is made as the first was.
///
/// Live blocks stay with the allocator that made them, which lasts until they are freed. Any allocator that
/// has been a default passes `deallocate`, `reallocate`, `size_of` and `record_stream` on to the one that
/// made the block. Throws `Error` with `invalid_argument` if `allocator` has another kind of memory than
/// `backend`.
std::shared_ptr<AllocatorInterface> set_default_allocator(std::string_view backend,
                                                          std::shared_ptr<AllocatorInterface> allocator);

}  // namespace berth
BERTH_END_API
