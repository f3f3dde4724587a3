#include "backends/tiers/checksum.hpp"

#define XXH_INLINE_ALL
#include <xxhash.h>

namespace berth::detail {

std::uint64_t checksum(const void* bytes, std::size_t size) noexcept {
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx2")) return wide_checksum(bytes, size);
#endif
  return XXH3_64bits(bytes, size);
}

}  // namespace berth::detail
