#include "backends/support/address_ranges.hpp"

#include <berth/size.hpp>

namespace berth::detail {

AddressRanges::AddressRanges(std::uintptr_t begin, std::size_t size) {
  stock_nodes();
  insert(begin, size);
}

void* AddressRanges::take(std::size_t bytes, std::size_t alignment) {
  const std::lock_guard guard(mutex_);
  stock_nodes();
  for (auto fit = by_size_.lower_bound({bytes, 0}); fit != by_size_.end(); ++fit) {
    const auto [size, begin] = *fit;
    const std::size_t padding = align_up(begin, alignment) - begin;
    if (padding > size - bytes) continue;
    const std::size_t rest = size - padding - bytes;
    erase(begin);
    if (padding != 0) insert(begin, padding);
    if (rest != 0) insert(begin + padding + bytes, rest);
    ++parts_;
    return reinterpret_cast<void*>(begin + padding);
  }
  return nullptr;
}

void AddressRanges::give_back(void* part, std::size_t bytes) noexcept {
  auto begin = reinterpret_cast<std::uintptr_t>(part);
  const std::uintptr_t end = begin + bytes;
  const std::lock_guard guard(mutex_);
  --parts_;
  if (const auto after = by_address_.lower_bound(begin); after != by_address_.begin()) {
    const auto [before, size] = *std::prev(after);
    if (before + size == begin) begin -= erase(before);
  }
  insert(begin, end - begin + (by_address_.contains(end) ? erase(end) : 0));
}

/// There is never more than one free range for each part, and one.
void AddressRanges::stock_nodes() {
  while (spare_by_address_.size() + by_address_.size() < parts_ + 2)
    spare_by_address_.emplace_hint(spare_by_address_.begin(), 0, 0);
  while (spare_by_size_.size() + by_size_.size() < parts_ + 2)
    spare_by_size_.emplace_hint(spare_by_size_.begin(), 0, 0);
}

void AddressRanges::insert(std::uintptr_t begin, std::size_t size) noexcept {
  ByAddress::node_type address_node = spare_by_address_.extract(spare_by_address_.begin());
  BySize::node_type size_node = spare_by_size_.extract(spare_by_size_.begin());
  size_node.value() = {size, begin};
  address_node.key() = begin;
  address_node.mapped() = size;
  by_size_.insert(std::move(size_node));
  by_address_.insert(std::move(address_node));
}

std::size_t AddressRanges::erase(std::uintptr_t begin) noexcept {
  ByAddress::node_type address_node = by_address_.extract(begin);
  const std::size_t size = address_node.mapped();
  BySize::node_type size_node = by_size_.extract({size, begin});
  address_node.key() = 0;
  size_node.value() = {};
  spare_by_address_.insert(spare_by_address_.begin(), std::move(address_node));
  spare_by_size_.insert(spare_by_size_.begin(), std::move(size_node));
  return size;
}

}  // namespace berth::detail
