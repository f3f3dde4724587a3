#include "core/src/blocks/block_index.hpp"

#include <algorithm>

namespace berth::detail {
namespace {

/// A collision costs a mispredicted branch, which is as much as the rest of a cached free. So a small index
/// is sparse. A large one has a bucket for each block.
constexpr std::size_t sparse_buckets_per_block = 8;
constexpr std::size_t most_sparse_buckets = 8192;
/// A chain that changes under a reader may lead it round in a circle.
constexpr int most_steps_from_outside = 16;

}  // namespace

BlockIndex::BlockIndex() { by_hash_.push_back(pages_.emplace_back(std::make_unique<Page>()).get()); }

void BlockIndex::reserve(std::size_t count) {
  const std::size_t buckets =
      std::max(count, std::min(count * sparse_buckets_per_block, most_sparse_buckets));
  while (pages_.size() << bucket_bits < buckets) split_a_page();
}

void BlockIndex::split_a_page() {
  if (pages_.size() == by_hash_.size()) {
    std::vector<Page*> doubled(2 * by_hash_.size());
    for (std::size_t at = 0; at < doubled.size(); ++at) doubled[at] = by_hash_[at / 2];
    by_hash_ = std::move(doubled);
    page_mask_ = by_hash_.size() - 1;
    --page_shift_;
  }
  const std::size_t at = 2 * pages_.size() - by_hash_.size();
  by_hash_[at + 1] = pages_.emplace_back(std::make_unique<Page>()).get();
  for (const Link& first : *by_hash_[at]) __builtin_prefetch(first.load(relaxed));
  for (Link& first : *by_hash_[at]) {
    Block* next = first.load(relaxed);
    first.store(nullptr, relaxed);
    while (next != nullptr) insert(*std::exchange(next, next->next_in_index.load(relaxed)));
  }
}

Block* BlockIndex::find_raw_from_outside(const void* address) const noexcept {
  Block* block = bucket(address).load(relaxed);
  for (int steps = 0; block != nullptr && steps < most_steps_from_outside; ++steps) {
    if (block->is_raw_at(address)) return block;
    block = block->next_in_index.load(relaxed);
  }
  return nullptr;
}

}  // namespace berth::detail
