#include "backends/host/spare_pages.hpp"

#include <sys/mman.h>
#include <sys/resource.h>

#include <utility>

namespace berth::detail {

namespace {

/// MADV_POPULATE_WRITE, from Linux 5.14. It is cheaper than a fault for each page.
constexpr int populate_for_writing = 23;

long faults_of_this_thread() noexcept {
  rusage usage{};
  getrusage(RUSAGE_THREAD, &usage);
  return usage.ru_minflt;
}

bool is_whole_huge_pages(HostBytes span) noexcept {
  return span.size() % huge_page == 0 && bytes_to_alignment(span.data(), huge_page) == 0;
}

void populate(std::byte* memory, std::size_t bytes) noexcept {
  madvise(memory, bytes, MADV_HUGEPAGE);
  madvise(memory, bytes, populate_for_writing);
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

void SparePages::add_if_huge(HostBytes pages) noexcept {
  for (; !pages.empty(); pages = pages.subspan(huge_page)) {
    // Two writes take one fault in a huge page.
    const long before = faults_of_this_thread();
    for (const std::size_t at : {std::size_t{0}, huge_page / 2})
      static_cast<volatile std::byte&>(pages[at]) = {};
    faults_of_this_thread() - before < 2 ? add(pages.first(huge_page))
                                         : void(munmap(pages.data(), huge_page));
  }
}

std::size_t SparePages::count() noexcept {
  const std::lock_guard guard(mutex_);
  return pages_.size();
}

void SparePages::stock(std::size_t bytes) noexcept {
  for (std::size_t held = count(); held < bytes / huge_page && may_add_mappings(); ++held) {
    std::byte* const page = map_aligned(huge_page, huge_page, PROT_READ | PROT_WRITE);
    if (page == nullptr) return;
    populate(page, huge_page);
    add({page, huge_page});
  }
}

void SparePages::give_to(HostBytes span) noexcept {
  if (!is_whole_huge_pages(span)) return;
  for (std::size_t at = 0; at < span.size(); at += huge_page) {
    std::unique_lock lock(mutex_);
    if (pages_.empty() || !may_add_mappings()) return;
    std::byte* const page = pages_.back();
    pages_.pop_back();
    lock.unlock();
    put({page, huge_page}, span.data() + at);
  }
}

std::byte* SparePages::make(std::size_t bytes) noexcept {
  std::byte* const memory =
      map_aligned(bytes, bytes >= huge_page ? huge_page : system_page(), PROT_READ | PROT_WRITE);
  if (memory == nullptr) return nullptr;
  // Several would make it several mappings, which most kernels cannot move in one step.
  if (bytes == huge_page) give_to({memory, bytes});
  populate(memory, bytes);
  return memory;
}

void SparePages::put(HostBytes pages, std::byte* to) noexcept {
  if (mremap(pages.data(), pages.size(), pages.size(), MREMAP_MAYMOVE | MREMAP_FIXED, to) != MAP_FAILED)
    return;
  munmap(pages.data(), pages.size());
  static_cast<void>(map_over({to, pages.size()}, PROT_READ | PROT_WRITE));  // It may be a gap now.
}

void SparePages::drop() noexcept {
  const std::lock_guard guard(mutex_);
  for (std::byte* const page : std::exchange(pages_, {})) munmap(page, huge_page);
}

}  // namespace berth::detail
