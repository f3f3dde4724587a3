#pragma once

#include <cstddef>
#include <memory>

#include <berth/backend.hpp>

// The system's anonymous, private mappings.

namespace berth::detail {

inline constexpr std::size_t huge_page = std::size_t{2} << 20U;

[[nodiscard]] std::size_t system_page() noexcept;

/// A new mapping, or null. `length` is a multiple of the system's page, and `alignment` at least that.
[[nodiscard]] std::byte* map_aligned(std::size_t length, std::size_t alignment, int protection) noexcept;
/// Throws `Error` with `backend_failure`, and the reason in `errno`.
[[noreturn]] void throw_system_failure(const char* call);

/// Zeroes a part of such a mapping, and touches none of its whole pages that have no memory yet.
void clear_lazily(std::byte* start, std::size_t bytes) noexcept;

/// The process's own addresses, between which `mremap` moves pages. Null if the system has none to give.
[[nodiscard]] std::unique_ptr<PagedRange> reserve_host_range(std::size_t bytes, std::size_t page,
                                                             bool huge_pages);

}  // namespace berth::detail
