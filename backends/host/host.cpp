#include "backends/host/host.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>

#include "backends/host/mappings.hpp"

namespace berth::detail {
namespace {

class HostBackend final : public Backend {
 public:
  explicit HostBackend(bool huge_pages)
      : Backend({.features = {Feature::copy, Feature::remap},
                 .segment_alignment = huge_page,
                 .least_page = system_page()}),
        huge_pages_(huge_pages) {}

  void* allocate(std::size_t bytes, std::size_t alignment) override {
    if (bytes > PTRDIFF_MAX) return nullptr;
    const bool wants_huge_pages = huge_pages_ && bytes >= huge_page;
    const std::size_t length = align_up(bytes, page_);
    std::byte* const segment = map_aligned(
        length, std::max({alignment, page_, wants_huge_pages ? huge_page : 0}), PROT_READ | PROT_WRITE);
    if (segment != nullptr && wants_huge_pages) madvise(segment, length, MADV_HUGEPAGE);
    return segment;
  }

  void deallocate(void* segment, std::size_t bytes, Stream /*stream*/) override {
    const std::size_t length = align_up(bytes, page_);
    // At the limit on mappings the kernel refuses to split one. The pages can still go back.
    if (munmap(segment, length) != 0 && madvise(segment, length, MADV_DONTNEED) != 0)
      throw_system_failure("munmap");
  }

  std::unique_ptr<PagedRange> reserve(std::size_t bytes, std::size_t page) override {
    return reserve_host_range(bytes, page, huge_pages_);
  }

  void clear(Location to, std::size_t bytes, Stream /*stream*/) override {
    clear_lazily(static_cast<std::byte*>(to.segment) + to.offset, bytes);
  }

 private:
  std::size_t page_ = system_page();
  bool huge_pages_;
};

std::vector<DeviceInfo> list_devices() {
  const auto pages = static_cast<std::size_t>(std::max(0L, sysconf(_SC_PHYS_PAGES)));
  return {{"host", format_size(pages * system_page()) + " of memory"}};
}

}  // namespace

BackendInfo host_backend() {
  return {
      .name = "host",
      .summary = "the process's own memory, untouched until it is used",
      .options = {{.name = "huge_pages",
                   .type = OptionType::flag,
                   .default_value = "on",
                   .help = "ask for transparent huge pages in segments of 2 MiB or more"}},
      .make =
          [](const Options& options) { return std::make_shared<HostBackend>(options.flag("huge_pages")); },
      .devices = list_devices};
}

}  // namespace berth::detail
