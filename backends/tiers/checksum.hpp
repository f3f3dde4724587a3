#pragma once

#include <cstddef>
#include <cstdint>

namespace berth::detail {

/// XXH3, with the widest instructions that this processor has.
[[nodiscard]] std::uint64_t checksum(const void* bytes, std::size_t size) noexcept;

/// The same, compiled for AVX2 on x86-64.
[[nodiscard]] std::uint64_t wide_checksum(const void* bytes, std::size_t size) noexcept;

}  // namespace berth::detail
