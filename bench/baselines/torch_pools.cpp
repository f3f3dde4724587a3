#include "bench/baselines/torch_pools.hpp"

#include <bit>

#include "policies/support/invariant.hpp"

namespace berth::bench {

void TorchPools::stock() {
  while (spare_nodes_.size() < blocks_ + 4) {
    spare_nodes_.reserve(std::bit_ceil(spare_nodes_.size() + free_.size() + 1));
    spare_nodes_.emplace_back(Sizes{{0, 0}}.extract(0), std::set<Hole>{Hole{}}.extract(Hole{}));
  }
}

void TorchPools::add_segment(const Segment& segment, Pool pool, SegmentSource& source) {
  try {
    if (segment.id >= owners_.size()) owners_.resize(segment.id + 1);
  } catch (const std::bad_alloc&) {
    source.release(segment.id);
    throw;
  }
  owners_[segment.id] = {segment, pool, segments_made_++, {}};
}

const TorchPools::Hole* TorchPools::next_fit(const Request& request, const Hole* previous) const noexcept {
  const Pool pool = pool_for(request);
  auto fit = previous != nullptr ? free_.upper_bound(*previous)
                                 : free_.lower_bound({pool, rounded(request), 0, 0, 0});
  for (; fit != free_.end() && fit->pool == pool; ++fit) {
    if (owners_[fit->segment].segment.aligned(fit->offset, request.alignment) == fit->offset) return &*fit;
  }
  return nullptr;
}

void TorchPools::add_free(SegmentId segment, std::size_t offset, std::size_t size) noexcept {
  const Sizes& holes = owners_[segment].holes;
  std::size_t end = offset + size;
  if (holes.contains(end)) end += erase(segment, end);
  if (const auto after = holes.lower_bound(offset); after != holes.begin()) {
    const auto [before, its_size] = *std::prev(after);
    if (before + its_size == offset) offset -= erase(segment, before);
  }
  insert(segment, offset, end - offset);
}

void TorchPools::remove_free(SegmentId segment, std::size_t offset, std::size_t size) noexcept {
  const std::size_t begin = std::prev(owners_[segment].holes.upper_bound(offset))->first;
  const std::size_t end = begin + erase(segment, begin);
  if (begin < offset) insert(segment, begin, offset - begin);
  if (offset + size < end) insert(segment, offset + size, end - offset - size);
}

Placement TorchPools::take(SegmentId segment, std::size_t offset, std::size_t size) noexcept {
  remove_free(segment, offset, size);
  ++blocks_;
  return {.size = size, .offset = offset, .segment = segment};
}

void TorchPools::release(const Placement& block) noexcept {
  add_free(block.segment, block.offset, block.size);
  --blocks_;
}

void TorchPools::verify(std::span<const Placement> held, std::size_t bytes) const {
  for (const Placement& block : held) bytes -= block.size;
  for (const Hole& hole : free_) bytes -= hole.size;
  detail::require_invariant(bytes == 0, "its blocks and holes do not add up to its memory");
}

void TorchPools::insert(SegmentId segment, std::size_t offset, std::size_t size) noexcept {
  Owner& owner = owners_[segment];
  auto [by_offset, by_size] = std::move(spare_nodes_.back());
  spare_nodes_.pop_back();
  by_offset.key() = offset;
  by_offset.mapped() = size;
  by_size.value() = {owner.pool, size, owner.serial, offset, segment};
  owner.holes.insert(std::move(by_offset));
  free_.insert(std::move(by_size));
}

std::size_t TorchPools::erase(SegmentId segment, std::size_t offset) noexcept {
  Owner& owner = owners_[segment];
  Sizes::node_type by_offset = owner.holes.extract(offset);
  const std::size_t size = by_offset.mapped();
  spare_nodes_.emplace_back(std::move(by_offset),
                            free_.extract({owner.pool, size, owner.serial, offset, segment}));
  return size;
}

}  // namespace berth::bench
