#pragma once

#include <concepts>
#include <cstddef>
#include <functional>
#include <memory>
#include <utility>

#include <berth/backend.hpp>

// Backends over memory that the caller supplies.

BERTH_BEGIN_API
namespace berth {

struct Region {
  void* base = nullptr;
  std::size_t size = 0;
  /// Called once with `base` when the backend ends. Without one the region is borrowed, and must outlive
  /// every allocator and Handle that uses it.
  std::function<void(void*)> deleter{};
};

/// What kind of memory the caller supplies.
struct MemoryOptions {
  std::size_t alignment = 64;  ///< The least alignment of any block.
  /// Whether the host may read and write it. If not, nothing can be copied or zeroed, so policies that move
  /// blocks are refused.
  bool host_accessible = true;
};

/// A backend over one region, from its first aligned byte. That much is the default capacity of any policy.
/// Throws `Error` with `invalid_argument` or `bad_alignment`; the region then stays the caller's.
[[nodiscard]] std::shared_ptr<Backend> make_backend(Region region, const MemoryOptions& options = {});

/// Returns null, or throws `std::bad_alloc`, if there is no memory.
using AllocateFunction = std::function<void*(std::size_t bytes, std::size_t alignment)>;
using FreeFunction = std::function<void(void* pointer, std::size_t bytes)>;

/// A backend over a pair of functions. They are called one at a time. They must not call their allocator,
/// but may wait for a thread that frees a block. If `allocate` ignores the alignment, as `malloc` does, it is
/// asked for that many bytes more. Throws `Error` with `invalid_argument` or `bad_alignment`.
[[nodiscard]] std::shared_ptr<Backend> make_backend(AllocateFunction allocate, FreeFunction free,
                                                    const MemoryOptions& options = {});

namespace detail {

template <class Function, class Callable>
[[nodiscard]] Function with_second_parameter(Callable callable) {
  if constexpr (std::constructible_from<Function, Callable>) {
    return callable;
  } else {
    return [callable = std::move(callable)](auto first, std::size_t) mutable { return callable(first); };
  }
}

}  // namespace detail

/// The same for functions that leave out their second parameter, such as `std::malloc` and `std::free`.
template <class Allocate, class Free>
requires std::invocable<Allocate&, std::size_t> || std::invocable<Free&, void*>
[[nodiscard]] std::shared_ptr<Backend> make_backend(Allocate allocate, Free free,
                                                    const MemoryOptions& options = {}) {
  return make_backend(detail::with_second_parameter<AllocateFunction>(std::move(allocate)),
                      detail::with_second_parameter<FreeFunction>(std::move(free)), options);
}

}  // namespace berth
BERTH_END_API
