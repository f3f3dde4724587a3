#include "backends/host/spare_pages.hpp"

#include <sys/mman.h>

#include <utility>

namespace berth::detail {

namespace {

bool is_whole_huge_pages(HostBytes span) noexcept {
  return span.size() % huge_page == 0 && bytes_to_alignment(span.data(), huge_page) == 0;
}

}  // namespace

HostBytes SparePages::detach(HostBytes span) noexcept {
  if (!is_whole_huge_pages(span) || !is_one_mapping(span) || !may_add_mappings()) return {};
  std::byte* const place = map_aligned(span.size(), huge_page, PROT_NONE);
  if (place == nullptr) return {};
  if (mremap(span.data(), span.size(), span.size(), MREMAP_MAYMOVE | MREMAP_FIXED | keep_source, place) !=
      MAP_FAILED)
    return {place, span.size()};
  munmap(place, span.size());
  return {};
}

void SparePages::add(HostBytes pages) noexcept try {
  const std::lock_guard guard(mutex_);
  for (; !pages.empty(); pages = pages.subspan(huge_page)) pages_.push_back(pages.data());
} catch (const std::bad_alloc&) {
  munmap(pages.data(), pages.size());
}

void SparePages::give_to(HostBytes span) noexcept {
  if (!is_whole_huge_pages(span)) return;
  for (std::size_t at = 0; at < span.size(); at += huge_page) {
    std::unique_lock lock(mutex_);
    if (pages_.empty() || !may_add_mappings()) return;
    std::byte* const page = pages_.back();
    pages_.pop_back();
    lock.unlock();
    if (mremap(page, huge_page, huge_page, MREMAP_MAYMOVE | MREMAP_FIXED, span.data() + at) != MAP_FAILED)
      continue;
    munmap(page, huge_page);
    static_cast<void>(map_over(span.subspan(at, huge_page), PROT_READ | PROT_WRITE));  // It may be a gap now.
  }
}

void SparePages::drop() noexcept {
  const std::lock_guard guard(mutex_);
  for (std::byte* const page : std::exchange(pages_, {})) munmap(page, huge_page);
}

}  // namespace berth::detail
