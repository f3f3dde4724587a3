#include "core/src/blocks/pool.hpp"

#include "core/internal/paged_placer.hpp"

namespace berth::detail {

void Pool::start(std::unique_ptr<Policy> policy) {
  traits_ = policy->traits();
  // The cache sorts blocks by their size alone, and guard bytes would put one in the wrong list.
  if (blocks_.guard_bytes() != 0) traits_.cache_up_to = 0;
  cache_.configure(traits_.cache_up_to, alignment_, blocks_.limit());
  if (traits_.cache_up_to == unlimited && segments_.traits().asynchronous) keeps_ = Keeps::last_placed;
  if (traits_.cache_up_to == unlimited && !segments_.traits().addressable) keeps_ = Keeps::last_freed;
  if (segments_.traits().addressable) largest_plain_ = PTRDIFF_MAX;
  policy_ = std::move(policy);
}

bool Pool::flush_cache() {
  if (cache_.is_empty() && last_freed_ == nullptr) return false;
  keep_as_last_freed(nullptr);
  cache_.drain([this](Block& block) { release(block); });
  return true;
}

[[gnu::noinline]] void Pool::release_and_evict(Block& block) {
  release(block);
  cache_.evict([this](Block& cached) { release(cached); });
}

[[gnu::noinline]] void Pool::give_back_slowly(Block& block) { give_back(block); }

[[gnu::noinline]] void Pool::release_foreign(Block& block) { release(block); }

[[gnu::noinline]] void Pool::keep_or_release(Block& block) {
  if (keeps_ == Keeps::last_freed || &block == last_placed_) return keep_as_last_freed(&block);
  last_placed_ = nullptr;
  release(block);
  if (last_freed_ != nullptr) keep_as_last_freed(nullptr);
}

[[gnu::noinline]] void Pool::keep_as_last_freed(Block* block) {
  if (block != nullptr) {
    block->cache();
    block->set_alignment(alignment_);
  }
  if (Block* const before = std::exchange(last_freed_, block)) release(*before);
}

[[gnu::noinline]] void* Pool::open_or_release(const Placement& placement) {
  void* address = nullptr;
  try {
    address = segments_.open(placement);
  } catch (...) {
    policy_->release(placement);
    throw;
  }
  if (address == nullptr) policy_->release(placement);
  return address;
}

void Pool::displace(Block& block) {
  const Placement old = block.placement;
  blocks_.relocate(block, {}, &block);
  policy_->release(old);
}

Block* Pool::place_at(const Request& request, SegmentId segment, std::size_t offset, Block* returning) {
  const auto ask = [&](const Request& numbered) {
    return PagedPlacer::of(*policy_)->place_at(numbered, segment, offset);
  };
  if (returning == nullptr) return admit(request, ask);
  Request numbered = request;
  numbered.block = returning->id;
  return settle(*returning, ask(numbered));
}

Block* Pool::readmit(Request request, Block& block, Ask member) {
  request.block = block.id;
  return settle(block, ((*policy_).*member)(request));
}

Block* Pool::settle(Block& block, const std::optional<Placement>& placement) {
  assert(!block.is_placed());
  void* const address = placement ? open(*placement) : nullptr;
  if (address == nullptr) return nullptr;
  blocks_.relocate(block, *placement, address);
  return &block;
}

Mobility Pool::mobility(BlockId block) const {
  const Block* const found = blocks_.by_id(block);
  return found != nullptr ? found->mobility() : Mobility::fixed;
}

std::size_t Pool::alignment(BlockId block) const {
  const Block* const found = blocks_.by_id(block);
  return found != nullptr ? found->alignment() : alignment_;
}

void Pool::for_each_cached(const std::function<void(const Placement&)>& visit) const {
  cache_.for_each([&](const Block& block) { visit(block.placement); });
  if (last_freed_ != nullptr) visit(last_freed_->placement);
}

}  // namespace berth::detail
