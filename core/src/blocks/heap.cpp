#include "core/src/blocks/heap.hpp"

namespace berth::detail {

Heap::Heap(const BackendTraits& backend, SegmentTable& segments)
    : alignment_(backend.alignment),
      alignment_log2_(static_cast<std::uint8_t>(std::countr_zero(alignment_))),
      addressable_(backend.addressable),
      records_(std::make_shared<Slab<Block>>()),
      segments_(segments) {}

void Heap::start(std::unique_ptr<Policy> policy, std::size_t limit, bool may_cache) {
  policy_ = std::move(policy);
  PolicyTraits traits = policy_->traits();
  if (!may_cache) traits.cache_up_to = 0;
  cache_.configure(traits.cache_up_to, alignment_, limit);
  allows_reuse_ = traits.allows_reuse;
  if (allows_reuse_ && !addressable_) segments_.keep_objects();
  keeps_last_freed_ = !addressable_ && traits.cache_up_to == unlimited;
  max_blocks_ = traits.max_blocks;
  if (max_blocks_ == unlimited) return;
  records_->preallocate(max_blocks_);
  index_.reserve(max_blocks_);
}

bool Heap::flush_cache() {
  if (cache_.is_empty() && last_freed_ == nullptr) return false;
  keep_as_last_freed(nullptr);
  cache_.drain([this](Block& block) { release(block); });
  return true;
}

bool Heap::add_record() {
  if (records_->size() >= max_blocks_) return false;
  index_.reserve(records_->size() + 1);
  records_->reserve(1);
  return true;
}

void* Heap::open(const Placement& placement) {
  return addressable_ ? address_of(placement) : segments_.open_object(placement);
}

void* Heap::open_or_release(const Placement& placement) {
  try {
    return open(placement);
  } catch (...) {
    policy_->release(placement);
    throw;
  }
}

void Heap::relocate(Block& block, const Placement& placement, void* address) noexcept {
  index_.erase(block);
  if (block.is_placed()) close(block.placement, block.address);
  block.address = address;
  block.placement = placement;
  index_.insert(block);
}

void Heap::displace(Block& block) {
  const Placement old = block.placement;
  relocate(block, {}, &block);
  policy_->release(old);
}

Block* Heap::readmit(Request request, Block& block, std::optional<Placement> (Policy::*ask)(const Request&)) {
  request.block = block.id;
  const std::optional<Placement> placement = ((*policy_).*ask)(request);
  if (!placement) return nullptr;
  relocate(block, *placement, open_or_release(*placement));
  return &block;
}

Mobility Heap::mobility(BlockId block) const {
  const Block* const record = records_->find(block);
  if (record == nullptr) return Mobility::fixed;
  if (record->kind == Block::Kind::cached) return Mobility::cached;
  if (record->kind != Block::Kind::bound) return Mobility::fixed;
  return record->pins() == 0 ? Mobility::movable : Mobility::pinned;
}

std::size_t Heap::alignment(BlockId block) const {
  const Block* const record = records_->find(block);
  return record != nullptr ? record->alignment() : alignment_;
}

void Heap::for_each_cached(const std::function<void(const Placement&)>& visit) const {
  cache_.for_each([&](const Block& block) { visit(block.placement); });
  if (last_freed_ != nullptr) visit(last_freed_->placement);
}

}  // namespace berth::detail
