#include "backends/host/page_map.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>

#include <berth/error.hpp>

namespace berth::detail {
namespace {

PageMap::Backing backing_of(std::uint64_t entry) noexcept {
  constexpr std::uint64_t present_or_swapped = 3ULL << 62U;
  constexpr std::uint64_t of_a_file = 1ULL << 61U;
  if ((entry & present_or_swapped) == 0) return PageMap::Backing::nothing;
  return (entry & of_a_file) != 0 ? PageMap::Backing::file : PageMap::Backing::own;
}

}  // namespace

PageMap::PageMap() {
  reopen();
  if (!descriptor_.is_open())
    throw Error(ErrorCode::unsupported, "this process cannot read /proc/self/pagemap");
}

void PageMap::reopen() noexcept { descriptor_.reset(open("/proc/self/pagemap", O_RDONLY | O_CLOEXEC)); }

std::vector<PageMap::Backing> PageMap::of(HostBytes pages) const {
  if (!descriptor_.is_open())
    throw Error(ErrorCode::backend_failure, "the program has closed Berth's descriptors");
  std::vector<std::uint64_t> entries(pages.size() / system_page());
  const std::size_t bytes = entries.size() * sizeof(std::uint64_t);
  const std::size_t position =
      reinterpret_cast<std::uintptr_t>(pages.data()) / system_page() * sizeof(std::uint64_t);
  if (pread(descriptor_.get(), entries.data(), bytes, static_cast<off_t>(position)) !=
      static_cast<ssize_t>(bytes))
    throw_system_failure("reading /proc/self/pagemap");
  std::vector<Backing> backings(entries.size());
  std::ranges::transform(entries, backings.begin(), backing_of);
  return backings;
}

std::size_t PageMap::file_bytes() noexcept try {
  std::size_t all = 0;
  std::size_t resident = 0;
  std::size_t of_files = 0;
  std::ifstream("/proc/self/statm") >> all >> resident >> of_files;
  return of_files * system_page();
} catch (const std::bad_alloc&) {
  return 0;
}

}  // namespace berth::detail
