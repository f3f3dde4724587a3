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

#include "core/internal/driver_cost.hpp"

namespace berth::detail {
namespace {

/// Below this, asking the system costs a good part of what writing does, and glibc writes too.
constexpr std::size_t least_lazy_clear = 128_KiB;
/// From here on even pages that are in memory are dropped: so large a block is often used in part.
constexpr std::size_t least_dropped = 256_MiB;

/// Zeroes whole pages.
void clear_pages(std::byte* start, std::size_t length, bool by_writing) noexcept {
  // The system refuses to drop pages that are locked.
  if (by_writing || madvise(start, length, MADV_DONTNEED) != 0) std::memset(start, 0, length);
}

constexpr int anonymous = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;

/// Most kernels refuse to move two mappings at once, and only after they have made a gap of the target.
HostBytes first_mapping_of(HostBytes pages) noexcept {
  if (is_one_mapping(pages)) return pages;
  std::size_t one = system_page();
  for (std::size_t more = pages.size(); more - one > system_page();) {
    const std::size_t middle = align_down(one + (more - one) / 2, system_page());
    (is_one_mapping(pages.first(middle)) ? one : more) = middle;
  }
  return pages.first(one);
}

/// Calls `visit(run, is_resident)` for each run of pages that are alike in that. The others may be in swap.
template <class Visitor>
void for_each_residence(HostBytes pages, Visitor visit) noexcept {
  const std::size_t page = system_page();
  std::array<unsigned char, 4096> states;
  while (!pages.empty()) {
    const std::size_t count = std::min(states.size(), pages.size() / page);
    if (mincore(pages.data(), count * page, states.data()) != 0) states.fill(1);
    for (std::size_t next = 0, run = 0; next < count; run = next) {
      const bool is_resident = (states[next] & 1U) != 0;
      while (next < count && ((states[next] & 1U) != 0) == is_resident) ++next;
      visit(pages.subspan(run * page, (next - run) * page), is_resident);
    }
    pages = pages.subspan(count * page);
  }
}

}  // namespace

std::size_t system_page() noexcept { return static_cast<std::size_t>(sysconf(_SC_PAGESIZE)); }

std::size_t bytes_to_alignment(const std::byte* start, std::size_t alignment) noexcept {
  const auto address = reinterpret_cast<std::uintptr_t>(start);
  return align_up(address, alignment) - address;
}

std::byte* map_anywhere(std::size_t length, int protection, void* hint) noexcept {
  void* const mapping = mmap(hint, length, protection, anonymous, -1, 0);
  return mapping != MAP_FAILED ? static_cast<std::byte*>(mapping) : nullptr;
}

std::byte* map_aligned(std::size_t length, std::size_t alignment, int protection) noexcept {
  const std::size_t slack = alignment - system_page();
  std::byte* const mapping = map_anywhere(length + slack, protection);
  if (mapping == nullptr) return nullptr;
  const std::size_t head = bytes_to_alignment(mapping, alignment);
  if (head != 0) munmap(mapping, head);
  if (head != slack) munmap(mapping + head + length, slack - head);
  return mapping + head;
}

bool map_if_free(HostBytes pages, int protection) noexcept {
  std::byte* const mapping = map_anywhere(pages.size(), protection, pages.data());
  if (mapping != nullptr && mapping != pages.data()) munmap(mapping, pages.size());
  return mapping == pages.data();
}

bool map_over(HostBytes pages, int protection) noexcept {
  return mmap(pages.data(), pages.size(), protection, anonymous | MAP_FIXED, -1, 0) != MAP_FAILED;
}

// It asks to grow the pages where they stand, which the kernel refuses in one way if they span two mappings.
bool is_one_mapping(HostBytes pages) noexcept {
  if (mremap(pages.data(), pages.size(), pages.size() + system_page(), 0) == MAP_FAILED)
    return errno != EFAULT;
  munmap(pages.data() + pages.size(), system_page());
  return true;
}

bool is_mapped(const std::byte* page) noexcept {
  unsigned char state = 0;
  return mincore(const_cast<std::byte*>(page), 1, &state) == 0 || errno != ENOMEM;
}

void throw_system_failure(const char* call) {
  const int reason = errno;
  throw Error(ErrorCode::backend_failure, call + (" failed: " + std::generic_category().message(reason)));
}

std::size_t move_pages(std::byte* to, HostBytes from) {
  // A process that is past a limit would be refused the move, and then the mending of its target too.
  std::byte* const probe = map_anywhere(system_page(), PROT_READ | PROT_WRITE);
  if (probe == nullptr) return 0;
  munmap(probe, system_page());
  std::size_t moved = 0;
  while (moved < from.size() && may_add_mappings()) {
    const HostBytes piece = first_mapping_of(from.subspan(moved));
    ++driver_cost_of_this_thread().calls;
    if (mremap(piece.data(), piece.size(), piece.size(), MREMAP_MAYMOVE | MREMAP_FIXED | keep_source,
               to + moved) != MAP_FAILED) {
      moved += piece.size();
      continue;
    }
    // A kernel that lacks the flag has done nothing. After any other failure the target may be a gap.
    if (errno == EINVAL || map_over({to + moved, piece.size()}, PROT_READ | PROT_WRITE)) break;
    std::memcpy(from.data(), to, moved);
    throw_system_failure("mmap");
  }
  return moved;
}

void clear_lazily(std::byte* start, std::size_t bytes) noexcept {
  if (bytes < least_lazy_clear) return clear_pages(start, bytes, true);
  const std::size_t page = system_page();
  const std::size_t head = bytes_to_alignment(start, page);
  std::byte* const first = start + head;
  std::byte* const end = first + align_down(bytes - head, page);
  std::memset(start, 0, head);
  std::memset(end, 0, static_cast<std::size_t>(start + bytes - end));
  if (bytes >= least_dropped) return clear_pages(first, static_cast<std::size_t>(end - first), false);

  // Writing a page that is in memory is cheaper than a fault for a new one.
  for_each_residence({first, end}, [](HostBytes run, bool is_resident) {
    clear_pages(run.data(), run.size(), is_resident);
  });
}

std::size_t count_resident(HostBytes pages) noexcept {
  std::size_t bytes = 0;
  for_each_residence(pages, [&](HostBytes run, bool is_resident) { bytes += is_resident ? run.size() : 0; });
  return bytes;
}

}  // namespace berth::detail
