#include "backends/host/mappings.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstring>
#include <system_error>

#include <berth/error.hpp>
#include <berth/size.hpp>

namespace berth::detail {
namespace {

/// Below this, asking the system costs a good part of what writing does.
constexpr std::size_t least_lazy_clear = 1_MiB;
/// From here on even pages that are in memory are dropped: so large a block is often used in part.
constexpr std::size_t least_dropped = 256_MiB;

/// Zeroes whole pages.
void clear_pages(std::byte* start, std::size_t length, bool by_writing) noexcept {
  // The system refuses to drop pages that are locked.
  if (by_writing || madvise(start, length, MADV_DONTNEED) != 0) std::memset(start, 0, length);
}

}  // namespace

std::size_t system_page() noexcept { return static_cast<std::size_t>(sysconf(_SC_PAGESIZE)); }

std::byte* map_aligned(std::size_t length, std::size_t alignment, int protection) noexcept {
  const std::size_t slack = alignment - system_page();
  void* const mapping =
      mmap(nullptr, length + slack, protection, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (mapping == MAP_FAILED) return nullptr;

  // If the slack cannot be cut off, it is only addresses that are lost: no one touches it.
  const auto address = reinterpret_cast<std::uintptr_t>(mapping);
  const std::size_t head = align_up(address, alignment) - address;
  std::byte* const start = static_cast<std::byte*>(mapping) + head;
  if (head != 0) munmap(mapping, head);
  if (head != slack) munmap(start + length, slack - head);
  return start;
}

void throw_system_failure(const char* call) {
  const int reason = errno;
  throw Error(ErrorCode::backend_failure, call + (" failed: " + std::generic_category().message(reason)));
}

void clear_lazily(std::byte* start, std::size_t bytes) noexcept {
  if (bytes < least_lazy_clear) return clear_pages(start, bytes, true);
  const std::size_t page = system_page();
  const auto address = reinterpret_cast<std::uintptr_t>(start);
  std::byte* const first = start + (align_up(address, page) - address);
  std::byte* const end = start + (align_down(address + bytes, page) - address);
  std::memset(start, 0, static_cast<std::size_t>(first - start));
  std::memset(end, 0, static_cast<std::size_t>(start + bytes - end));
  if (bytes >= least_dropped) return clear_pages(first, static_cast<std::size_t>(end - first), false);

  // Writing a page that is in memory is cheaper than a fault for a new one. The others may be in swap.
  std::array<unsigned char, 4096> states{};
  for (std::byte* at = first; at != end;) {
    const std::size_t count = std::min(states.size(), static_cast<std::size_t>(end - at) / page);
    if (mincore(at, count * page, states.data()) != 0) states.fill(1);
    for (std::size_t next = 0, run = 0; next < count; at += (next - run) * page, run = next) {
      const bool is_resident = (states[next] & 1U) != 0;
      while (next < count && ((states[next] & 1U) != 0) == is_resident) ++next;
      clear_pages(at, (next - run) * page, is_resident);
    }
  }
}

}  // namespace berth::detail
