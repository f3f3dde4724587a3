#pragma once

#include <memory>

#include <berth/allocator_interface.hpp>
#include <berth/berth.h>

// Passes an allocator between a program's C++ and C parts. Null stays null.

BERTH_BEGIN_API
namespace berth {

/// A new reference, for `berth_allocator_release`.
[[nodiscard]] berth_allocator* to_c(std::shared_ptr<AllocatorInterface> allocator);
[[nodiscard]] std::shared_ptr<AllocatorInterface> from_c(const berth_allocator* allocator) noexcept;

}  // namespace berth
BERTH_END_API
