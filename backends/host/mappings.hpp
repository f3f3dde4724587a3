#pragma once

#include <cstddef>
#include <span>

// The system's anonymous, private mappings. Unless one says otherwise, a span is whole pages of the system.

namespace berth::detail {

using HostBytes = std::span<std::byte>;

inline constexpr std::size_t huge_page = std::size_t{2} << 20U;
/// MREMAP_DONTUNMAP, from Linux 5.7. Without it the source would be a gap that another thread could map into.
inline constexpr int keep_source = 4;

[[nodiscard]] std::size_t system_page() noexcept;
/// How far it is from `start` to the first address that has this alignment.
[[nodiscard]] std::size_t bytes_to_alignment(const std::byte* start, std::size_t alignment) noexcept;

/// A new mapping, or null. The system puts it at `hint` if that is free.
[[nodiscard]] std::byte* map_anywhere(std::size_t length, int protection, void* hint = nullptr) noexcept;
/// The same at a multiple of `alignment`, which is at least a page of the system.
[[nodiscard]] std::byte* map_aligned(std::size_t length, std::size_t alignment, int protection) noexcept;
/// A new mapping at these very addresses, unless another has any of them.
[[nodiscard]] bool map_if_free(HostBytes pages, int protection) noexcept;
/// Puts a new mapping over Berth's own. That drops their memory, their page tables and their share of the
/// system's commitment, even if the program has locked them.
[[nodiscard]] bool map_over(HostBytes pages, int protection) noexcept;
/// It may map the page after them for a moment.
[[nodiscard]] bool is_one_mapping(HostBytes pages) noexcept;
[[nodiscard]] bool is_mapped(const std::byte* page) noexcept;
/// Throws `Error` with `backend_failure`, and the reason in `errno`.
[[noreturn]] void throw_system_failure(const char* call);

/// Whether the process can afford a call that adds two mappings. Past `vm.max_map_count` no thread starts and
/// no library loads, so Berth makes such calls only while the process has under a quarter of that.
/// Thread-safe.
[[nodiscard]] bool may_add_mappings() noexcept;

/// Moves the memory of pages, with its contents, from the first on, and returns how many bytes have gone.
/// Both ends stay mapped. Throws `Error` with `backend_failure` if `to` does not, and `from` is then as it
/// was.
[[nodiscard]] std::size_t move_pages(std::byte* to, HostBytes from);

/// Zeroes any bytes of such a mapping, and touches none of its whole pages that have no memory yet.
void clear_lazily(std::byte* start, std::size_t bytes) noexcept;
[[nodiscard]] std::size_t count_resident(HostBytes pages) noexcept;

}  // namespace berth::detail
