#pragma once

#include <atomic>

#include "tools/python/native/bindings.hpp"

// Tells recordings where blocks come from.

namespace berth::python {

/// Set for good once any allocator records.
inline std::atomic<bool> may_record{false};

void note_stack(const AllocatorInterface& allocator) noexcept;
void note_block(const AllocatorInterface& allocator, const void* block) noexcept;

/// Calls `allocate`, so that a recording has the stack of its block. It works with or without the GIL.
template <class Allocate>
[[nodiscard]] void* with_origin(const AllocatorInterface& allocator, Allocate allocate) {
  if (!may_record.load(std::memory_order_relaxed)) [[likely]] {
    return allocate();
  }
  void* block = nullptr;
  note_stack(allocator);
  const detail::AtExit done([&] { note_block(allocator, block); });
  return block = allocate();
}

}  // namespace berth::python
