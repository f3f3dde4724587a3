#include "backends/host/host.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstring>

#include "backends/host/host_range.hpp"
#include "backends/host/leftovers.hpp"
#include "core/internal/pageable_memory.hpp"
#include "core/internal/text.hpp"

namespace berth::detail {
namespace {

enum class HugePages : std::uint8_t { on_request, everywhere, left_to_the_system };

std::optional<PageableMemory::Duration> idle_time_of(const Options& options) {
  if (!options.has("idle_ms")) return std::nullopt;
  const std::string& text = options.text("idle_ms");
  if (lower_case(text) == "never") return PageableMemory::never;
  if (const std::uint32_t count = number_in<std::uint32_t>(text).value_or(0))
    return PageableMemory::Duration(count);
  throw Error(ErrorCode::invalid_spec, "option 'idle_ms' of 'host': " + quote(text) +
                                           " is neither 'never' nor a number of milliseconds from 1");
}

HugePages huge_pages_of(const Options& options) {
  if (!options.has("huge_pages")) return HugePages::on_request;
  return options.flag("huge_pages") ? HugePages::everywhere : HugePages::left_to_the_system;
}

class HostBackend final : public Backend, private PageableMemory {
 public:
  explicit HostBackend(const Options& options)
      : Backend({.features = {Feature::copy, Feature::remap},
                 .segment_alignment = huge_page,
                 .least_page = system_page()}),
        huge_pages_(huge_pages_of(options)),
        idle_time_(idle_time_of(options)) {
    declare(*this, this);
  }

  void* allocate(std::size_t bytes, std::size_t alignment) override {
    if (bytes > PTRDIFF_MAX) return nullptr;
    const bool holds_huge_pages = huge_pages_ != HugePages::left_to_the_system && bytes >= huge_page;
    const std::size_t length = align_up(bytes, page_);
    std::byte* const segment =
        map_segment(length, std::max({alignment, page_, holds_huge_pages ? huge_page : 0}));
    if (segment != nullptr && holds_huge_pages && may_add_mappings())
      madvise(segment, length, first_advice());
    return segment;
  }

  void deallocate(void* segment, std::size_t bytes, Stream /*stream*/) override {
    const std::lock_guard guard(leftovers_mutex_);
    leftovers_.unmap({static_cast<std::byte*>(segment), align_up(bytes, page_)});
  }

  std::unique_ptr<PagedRange> reserve(std::size_t bytes, std::size_t page) override {
    // More than a process has. The range's own records would be too large to make.
    if (bytes > std::size_t{1} << 47U) return nullptr;
    // A huge page under smaller ones would hold memory that is not counted.
    auto range = std::make_unique<HostRange>(ranges_, bytes, page,
                                             page < huge_page ? MADV_NOHUGEPAGE : first_advice());
    return range->base() != nullptr ? std::move(range) : nullptr;
  }

  void clear(Location to, std::size_t bytes, Stream /*stream*/) override {
    clear_lazily(static_cast<std::byte*>(to.segment) + to.offset, bytes);
  }

 private:
  [[nodiscard]] std::byte* map_segment(std::size_t length, std::size_t alignment) {
    const std::lock_guard guard(leftovers_mutex_);
    if (std::byte* const segment = leftovers_.take(length, alignment)) return segment;
    const std::size_t slack = alignment - page_;
    std::byte* const mapping = map_anywhere(length + slack, PROT_READ | PROT_WRITE);
    if (mapping == nullptr) return nullptr;
    const std::size_t head = bytes_to_alignment(mapping, alignment);
    leftovers_.unmap({mapping, head});
    leftovers_.unmap({mapping + head + length, slack - head});
    return mapping + head;
  }

  [[nodiscard]] int first_advice() const noexcept {
    if (huge_pages_ == HugePages::left_to_the_system) return MADV_NORMAL;
    return huge_pages_ == HugePages::everywhere ? MADV_HUGEPAGE : MADV_NOHUGEPAGE;
  }

  [[nodiscard]] std::size_t page() const noexcept override { return page_; }
  [[nodiscard]] std::optional<Duration> idle_time() const noexcept override { return idle_time_; }
  [[nodiscard]] bool has_huge_pages_on_request() const noexcept override {
    return huge_pages_ == HugePages::on_request;
  }
  void allow_huge_pages(bool is_allowed) noexcept override { allows_huge_pages_ = is_allowed; }
  [[nodiscard]] bool may_split() noexcept override { return may_add_mappings(); }

  void set_huge(Bytes granules, bool is_huge) noexcept override {
    if (may_add_mappings())
      madvise(granules.data(), granules.size(),
              is_huge && allows_huge_pages_ ? MADV_HUGEPAGE : MADV_NOHUGEPAGE);
  }
  /// Pages that the program has locked stay.
  void discard(Bytes pages) noexcept override { madvise(pages.data(), pages.size(), MADV_DONTNEED); }
  [[nodiscard]] bool close(Bytes granules) noexcept override {
    return may_add_mappings() && map_over(granules, PROT_NONE);
  }
  [[nodiscard]] bool reopen(Bytes granules) noexcept override {
    madvise(granules.data(), granules.size(), first_advice());
    return mprotect(granules.data(), granules.size(), PROT_READ | PROT_WRITE) == 0;
  }
  [[nodiscard]] std::size_t resident_bytes(Bytes pages) const noexcept override {
    return count_resident({pages.data(), align_up(pages.size(), page_)});
  }

  [[nodiscard]] std::size_t move(std::byte* to, Bytes from) override {
    const std::size_t head = std::min(from.size(), bytes_to_alignment(from.data(), page_));
    std::size_t moved = 0;
    if (bytes_to_alignment(to, page_) == head) {
      const std::lock_guard guard(ranges_.mutex);  // It may map the page after `from` for a moment.
      moved = move_pages(to + head, from.subspan(head, align_down(from.size() - head, page_)));
    }
    std::memcpy(to, from.data(), head);
    std::memcpy(to + head + moved, from.data() + head + moved, from.size() - head - moved);
    return moved;
  }

  void follow_address_limit() noexcept override {
    const std::lock_guard guard(ranges_.mutex);
    for (HostRange& range : ranges_.ranges) range.follow_address_limit();
  }

  std::size_t page_ = system_page();
  HugePages huge_pages_;
  std::atomic<bool> allows_huge_pages_{true};
  std::optional<Duration> idle_time_;
  HostRange::Group ranges_;
  std::mutex leftovers_mutex_;
  Leftovers leftovers_;
};

std::vector<DeviceInfo> list_devices() {
  const auto pages = static_cast<std::size_t>(std::max(0L, sysconf(_SC_PHYS_PAGES)));
  return {{"host", format_size(pages * system_page()) + " of memory"}};
}

}  // namespace

BackendInfo host_backend() {
  return {.name = "host",
          .summary = "the process's own memory, untouched until it is used",
          .options = {{.name = "huge_pages",
                       .type = OptionType::flag,
                       .help = "ask for transparent huge pages everywhere, or nowhere (unset: for blocks "
                               "of 4 MiB or more)"},
                      {.name = "idle_ms",
                       .help = "give back the pages that stay free this long, on a timer thread (unset: "
                               "never, but 5000 under PyTorch and NumPy)"}},
          .make = [](const Options& options) { return std::make_shared<HostBackend>(options); },
          .devices = list_devices};
}

}  // namespace berth::detail
