#include "backends/tiers/checksum.hpp"

#define XXH_INLINE_ALL
#include <xxhash.h>

// Nothing else may go in this file: the linker could pick its AVX2 copy of an inline function for every
// caller.

std::uint64_t berth::detail::wide_checksum(const void* bytes, std::size_t size) noexcept {
  return XXH3_64bits(bytes, size);
}
