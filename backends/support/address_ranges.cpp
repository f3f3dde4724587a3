#include "backends/support/address_ranges.hpp"

#include <bit>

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
  while (spare_.size() + by_address_.size() < parts_ + 2) {
    spare_.reserve(std::bit_ceil(parts_ + 2));
    spare_.emplace_back(ByAddress{{0, 0}}.extract(0), BySize{{0, 0}}.extract({0, 0}));
  }
}

void AddressRanges::insert(std::uintptr_t begin, std::size_t size) noexcept {
  auto [address_node, size_node] = std::move(spare_.back());
  spare_.pop_back();
  size_node.value() = {size, begin};
  address_node.key() = begin;
  address_node.mapped() = size;
  by_size_.insert(std::move(size_node));
  by_address_.insert(std::move(address_node));
}

std::size_t AddressRanges::erase(std::uintptr_t begin) noexcept {
  ByAddress::node_type address_node = by_address_.extract(begin);
  const std::size_t size = address_node.mapped();
  spare_.emplace_back(std::move(address_node), by_size_.extract({size, begin}));
  return size;
}

}  // namespace berth::detail
