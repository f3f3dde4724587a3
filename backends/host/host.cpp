#include "backends/host/host.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <system_error>

namespace berth::detail {
namespace {

constexpr std::size_t huge_page = 2_MiB;

std::size_t page_size() { return static_cast<std::size_t>(sysconf(_SC_PAGESIZE)); }

class HostBackend final : public Backend {
 public:
  explicit HostBackend(bool huge_pages)
      : Backend({.segment_alignment = huge_page}), huge_pages_(huge_pages) {}

  void* allocate(std::size_t bytes, std::size_t alignment) override {
    if (bytes > PTRDIFF_MAX) return nullptr;
    const bool wants_huge_pages = huge_pages_ && bytes >= huge_page;
    alignment = std::max({alignment, page_, wants_huge_pages ? huge_page : 0});
    const std::size_t length = align_up(bytes, page_);
    const std::size_t slack = alignment - page_;
    void* const mapping = mmap(nullptr, length + slack, PROT_READ | PROT_WRITE,
                               MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (mapping == MAP_FAILED) return nullptr;

    // If the slack cannot be cut off, it is only addresses that are lost: no one touches it.
    const auto address = reinterpret_cast<std::uintptr_t>(mapping);
    const std::size_t head = align_up(address, alignment) - address;
    std::byte* const segment = static_cast<std::byte*>(mapping) + head;
    if (head != 0) munmap(mapping, head);
    if (head != slack) munmap(segment + length, slack - head);
#ifdef MADV_HUGEPAGE
    if (wants_huge_pages) madvise(segment, length, MADV_HUGEPAGE);  // Advice: the system may have none.
#endif
    return segment;
  }

  void deallocate(void* segment, std::size_t bytes, Stream /*stream*/) override {
    const std::size_t length = align_up(bytes, page_);
    // At the limit on mappings the kernel refuses to split one. The pages can still go back.
    if (munmap(segment, length) == 0 || madvise(segment, length, MADV_DONTNEED) == 0) return;
    throw Error(ErrorCode::backend_failure, "munmap failed: " + std::generic_category().message(errno));
  }

 private:
  std::size_t page_ = page_size();
  bool huge_pages_;
};

std::vector<DeviceInfo> list_devices() {
  const auto pages = static_cast<std::size_t>(std::max(0L, sysconf(_SC_PHYS_PAGES)));
  return {{"host", format_size(pages * page_size()) + " of memory"}};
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
