#pragma once

#include <cstddef>

// Weak, so that a library built without AddressSanitizer still serves a program built with it.
// NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming, readability-redundant-declaration)
extern "C" {
[[gnu::weak]] void __asan_poison_memory_region(const volatile void* address, std::size_t bytes);
[[gnu::weak]] void __asan_unpoison_memory_region(const volatile void* address, std::size_t bytes);
[[gnu::weak]] void __lsan_register_root_region(const void* address, std::size_t bytes);
[[gnu::weak]] void __lsan_unregister_root_region(const void* address, std::size_t bytes);
}
// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming, readability-redundant-declaration)

namespace berth::detail::asan {

[[nodiscard]] inline bool is_running() noexcept { return &__asan_poison_memory_region != nullptr; }
inline void forbid(const void* address, std::size_t bytes) noexcept {
  __asan_poison_memory_region(address, bytes);
}
inline void allow(const void* address, std::size_t bytes) noexcept {
  __asan_unpoison_memory_region(address, bytes);
}

/// Has LeakSanitizer follow the pointers in this memory, as it does those in a block from malloc.
inline void add_root(const void* address, std::size_t bytes) noexcept {
  if (&__lsan_register_root_region != nullptr) __lsan_register_root_region(address, bytes);
}
inline void remove_root(const void* address, std::size_t bytes) noexcept {
  if (&__lsan_unregister_root_region != nullptr) __lsan_unregister_root_region(address, bytes);
}

}  // namespace berth::detail::asan
