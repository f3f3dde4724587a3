#include "backends/host/leftovers.hpp"

#include <sys/mman.h>

#include <new>

namespace berth::detail {

Leftovers::~Leftovers() {
  for (const auto& [start, length] : by_address_) munmap(start, length);
}

void Leftovers::unmap(HostBytes pages) {
  if (pages.empty()) return;
  HostBytes run = pages;
  if (const auto after = by_address_.find(pages.data() + pages.size()); after != by_address_.end())
    run = {run.data(), run.size() + forget(after).size()};
  if (const auto next = by_address_.lower_bound(pages.data()); next != by_address_.begin()) {
    const auto before = std::prev(next);
    if (before->first + before->second == pages.data())
      run = {forget(before).data(), run.data() + run.size()};
  }

  const bool may_go =
      may_add_mappings() || !is_mapped(run.data() - system_page()) || !is_mapped(run.data() + run.size());
  if (may_go && munmap(run.data(), run.size()) == 0) return;
  if (map_over(pages, PROT_READ | PROT_WRITE)) return keep(run);
  // Others have used up the mappings. The addresses are lost, but the memory can still go back.
  if (madvise(pages.data(), pages.size(), MADV_DONTNEED) != 0) throw_system_failure("munmap");
}

std::byte* Leftovers::take(std::size_t length, std::size_t alignment) noexcept {
  const auto fit = by_size_.lower_bound({length + alignment - system_page(), nullptr});
  if (fit == by_size_.end()) return nullptr;
  const HostBytes run = forget(by_address_.find(fit->second));
  const std::size_t head = bytes_to_alignment(run.data(), alignment);
  keep(run.first(head));
  keep(run.subspan(head + length));
  return run.data() + head;
}

void Leftovers::keep(HostBytes run) noexcept {
  if (run.empty()) return;
  try {
    by_size_.emplace(run.size(), run.data());
    by_address_.emplace(run.data(), run.size());
  } catch (const std::bad_alloc&) {
    by_size_.erase({run.size(), run.data()});
    munmap(run.data(), run.size());
  }
}

HostBytes Leftovers::forget(Runs::iterator run) noexcept {
  const HostBytes bytes(run->first, run->second);
  by_size_.erase({bytes.size(), bytes.data()});
  by_address_.erase(run);
  return bytes;
}

}  // namespace berth::detail
