#include <sys/mman.h>

#include <atomic>
#include <cerrno>
#include <fstream>

#include "backends/host/mappings.hpp"
#include "core/internal/driver_cost.hpp"
#include "core/internal/page_set.hpp"

namespace berth::detail {
namespace {

/// MREMAP_DONTUNMAP, from Linux 5.7. Without it the source would be a gap that another thread could map into.
constexpr int keep_source = 4;

/// The kernel counts a page that has been moved as a mapping of its own, and the rest after it as another.
/// So this many take at most a quarter of its limit.
std::size_t read_most_moved_pages() {
  std::size_t limit = 65530;
  std::ifstream("/proc/sys/vm/max_map_count") >> limit;
  return limit / 8;
}

/// In the whole process: the addresses that a page has ever been moved to.
std::atomic<std::size_t> moved_pages{0};

/// An unmapped page is one that has been dropped, and stays writable: to protect it would split the mapping.
class HostRange final : public PagedRange {
 public:
  HostRange(std::size_t bytes, std::size_t page, bool huge_pages)
      : moved_to_(bytes, page),
        bytes_(bytes),
        huge_pages_(huge_pages && page >= huge_page),
        base_(map_aligned(bytes, std::max(page, huge_page), PROT_NONE)) {
    if (base_ != nullptr) advise(base_, bytes);
  }

  ~HostRange() override {
    if (base_ != nullptr) munmap(base_, bytes_);
    moved_pages -= moved_count_;
  }

  [[nodiscard]] void* base() const noexcept override { return base_; }

  bool map(std::size_t offset, std::size_t bytes) override {
    return mprotect(base_ + offset, bytes, PROT_READ | PROT_WRITE) == 0;
  }

  void unmap(std::size_t offset, std::size_t bytes, Stream /*stream*/) override {
    // Pages that the program has locked cannot be dropped, only replaced.
    if (madvise(base_ + offset, bytes, MADV_DONTNEED) != 0) replace(offset, bytes);
  }

  void remap(std::size_t offset, PagedRange& from, std::size_t from_offset, std::size_t bytes,
             Stream stream) override {
    // One at a time, since most kernels refuse a source that spans two mappings.
    std::size_t moved = 0;
    auto* const source = static_cast<std::byte*>(from.base()) + from_offset;
    while (moved < bytes && move_page(offset + moved, source + moved)) moved += moved_to_.page();
    if (moved == bytes) return;
    from.unmap(from_offset + moved, bytes - moved, stream);
    if (!map(offset + moved, bytes - moved)) throw_system_failure("mprotect");
  }

 private:
  /// Returns false if it must be dropped, and faulted in anew.
  [[nodiscard]] bool move_page(std::size_t offset, std::byte* source) {
    const std::size_t page = moved_to_.page();
    if (!moved_to_.covers(offset, page)) {
      if (moved_pages >= most_moved_pages_) return false;
      ++moved_pages;
      ++moved_count_;
      moved_to_.assign(offset, page, true);
    }
    ++driver_cost_of_this_thread().calls;
    if (mremap(source, page, page, MREMAP_MAYMOVE | MREMAP_FIXED | keep_source, base_ + offset) != MAP_FAILED)
      return true;
    // A kernel that lacks the flag has done nothing. After any other failure the target may be a gap.
    if (errno != EINVAL) replace(offset, page);
    return false;
  }

  void replace(std::size_t offset, std::size_t bytes) {
    if (mmap(base_ + offset, bytes, PROT_READ | PROT_WRITE,
             MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_FIXED, -1, 0) == MAP_FAILED)
      throw_system_failure("mmap");
    advise(base_ + offset, bytes);
  }

  /// A huge page under smaller ones would hold memory that is not counted.
  void advise(std::byte* start, std::size_t bytes) const noexcept {
    if (huge_pages_) madvise(start, bytes, MADV_HUGEPAGE);
    if (moved_to_.page() < huge_page) madvise(start, bytes, MADV_NOHUGEPAGE);
  }

  PageSet moved_to_;
  std::size_t moved_count_ = 0;
  std::size_t most_moved_pages_ = read_most_moved_pages();
  std::size_t bytes_;
  bool huge_pages_;
  std::byte* base_;
};

}  // namespace

std::unique_ptr<PagedRange> reserve_host_range(std::size_t bytes, std::size_t page, bool huge_pages) {
  // More than a process has. The range's own records would be too large to make.
  if (bytes > std::size_t{1} << 47U) return nullptr;
  auto range = std::make_unique<HostRange>(bytes, page, huge_pages);
  return range->base() != nullptr ? std::move(range) : nullptr;
}

}  // namespace berth::detail
