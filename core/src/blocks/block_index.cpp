#include "core/src/blocks/block_index.hpp"

#include <algorithm>

namespace berth::detail {
namespace {

/// A collision costs a mispredicted branch, which is as much as the rest of a cached free. So a small index
/// is sparse. A large one has a bucket for each block.
constexpr std::size_t flat_buckets_per_block = 8;
constexpr std::size_t most_flat_buckets = 8192;
/// A chain that changes under a reader may lead it round in a circle.
constexpr int most_steps_from_outside = 16;

}  // namespace

// NOLINTBEGIN(modernize-avoid-c-arrays)
BlockIndex::BlockIndex() { flat_ = std::make_unique<Link[]>(std::size_t{1} << (64 - shift_)); }

void BlockIndex::double_flat_table() {
  const std::size_t count = bucket_count();
  const auto old = std::exchange(flat_, std::make_unique<Link[]>(2 * count));
  --shift_;
  rehash({old.get(), count});
}
// NOLINTEND(modernize-avoid-c-arrays)

void BlockIndex::reserve(std::size_t count) {
  while (bucket_count() < std::min(count * flat_buckets_per_block, most_flat_buckets)) double_flat_table();
  while (bucket_count() < count) flat_ != nullptr ? leave_flat_table() : split_a_page();
}

void BlockIndex::leave_flat_table() {
  const std::size_t count = bucket_count();
  while (pages_.size() << bucket_bits < count) pages_.push_back(std::make_unique<Page>());
  by_hash_.resize(pages_.size());
  std::ranges::transform(pages_, by_hash_.begin(), &std::unique_ptr<Page>::get);
  const auto old = std::move(flat_);
  rehash({old.get(), count});
}

void BlockIndex::split_a_page() {
  if (pages_.size() == by_hash_.size()) {
    std::vector<Page*> doubled(2 * by_hash_.size());
    for (std::size_t at = 0; at < doubled.size(); ++at) doubled[at] = by_hash_[at / 2];
    by_hash_ = std::move(doubled);
    --shift_;
  }
  const std::size_t at = 2 * pages_.size() - by_hash_.size();
  by_hash_[at + 1] = pages_.emplace_back(std::make_unique<Page>()).get();
  rehash(*by_hash_[at]);
}

void BlockIndex::rehash(std::span<Link> buckets) noexcept {
  for (const Link& first : buckets) __builtin_prefetch(first.load(relaxed));
  for (Link& first : buckets) {
    Block* next = first.load(relaxed);
    first.store(nullptr, relaxed);
    while (next != nullptr) insert(*std::exchange(next, next->next_in_index.load(relaxed)));
  }
}

Block* BlockIndex::find_plain_from_outside(const void* address) const noexcept {
  Block* block = bucket(address).load(relaxed);
  for (int steps = 0; block != nullptr && steps < most_steps_from_outside; ++steps) {
    if (block->is_plain_at(address)) return block;
    block = block->next_in_index.load(relaxed);
  }
  return nullptr;
}

}  // namespace berth::detail
