#include "core/src/engine/resizer.hpp"

#include "core/internal/paged_placer.hpp"

// Resizing a block where it stands. Taking its pages elsewhere is in resizer_moves.cpp.

namespace berth::detail {

Block& Resizer::open_block(const void* pointer) const {
  Block& block = blocks_.raw_block(pointer);
  pools_.require_open(block);
  if (heaps_.is_on_lease(block)) heaps_.reunite();
  return block;
}

bool Resizer::resize_in_place(void* pointer, std::size_t bytes) {
  const Lock lock(lock_);
  Block& block = open_block(pointer);
  if (!device_.is_usable()) return false;
  if (pools_.has_own_range(block)) return resize_in_range(block, bytes);
  if (resize_by_policy(block, bytes)) return true;
  watchers_.tell_what_is_left();
  return false;
}

bool Resizer::resize_by_policy(Block& block, std::size_t bytes) {
  // On a stream the bytes that are added or shed would need fences, and a sub-buffer cannot change size.
  if (order_.is_asynchronous() || !device_.traits().addressable || stream_pools_.has(block.pool()))
    return false;
  // A block that always moves shows the pointers that were kept to it.
  if (blocks_.guard_bytes() != 0) return false;
  Pool& pool = pools_.placer_of(block);
  const std::size_t size = blocks_.rounded(bytes);
  std::optional<Placement> placement =
      size == block.placement.size ? block.placement : pool.policy().resize(block.placement, size);
  // A cached neighbour may be all that is in the way. For a large block, a flush is cheaper than a copy.
  if (!placement && !pool.cache().covers(bytes) && pool.flush_cache()) {
    if (&pool == &pools_.main()) watchers_.recorder().flush();
    placement = pool.policy().resize(block.placement, size);
  }
  if (!placement) return false;
  if (segments_.open(*placement) != nullptr) {
    tell(change_size(block, *placement, bytes));
    return true;
  }
  // A limit of the process refuses the added bytes.
  const Placement kept = pool.policy().resize(*placement, block.placement.size).value_or(*placement);
  blocks_.ledger().placed_bytes += block.is_live() ? kept.size - block.placement.size : 0;
  block.placement = kept;
  return false;
}

bool Resizer::resize_in_range(Block& block, std::size_t bytes) {
  NamedPool& named = pools_.named_of(block);
  OwnRanges& ranges = Pools::ranges_of(named);
  if (bytes > ranges.most_of(block.placement)) return false;
  Placement placement = block.placement;
  placement.size = blocks_.rounded(bytes);
  if (placement.size > block.placement.size) {
    const Pressure pressure{.requested_bytes = placement.size - block.placement.size};
    const std::size_t before = segments_.reserved_bytes();
    if (!recovery_.find_pages(named, pressure, [&] {
          return ranges.back({placement.segment, placement.offset, placement.size});
        })) {
      watchers_.tell_what_is_left();
      return false;
    }
    if (OwnRanges::reserve_of(placement) == 0)
      release_idle_for(named, segments_.reserved_bytes() - std::min(before, segments_.reserved_bytes()));
    static_cast<void>(segments_.open(placement));  // For its huge pages.
  }
  const Pages surplus = named.keeps_pages ? Pages() : ranges.surplus_of(placement);
  if (surplus.size != 0) wait_for_work_on(block);
  const Events events = change_size(block, placement, bytes);
  if (surplus.size != 0) segments_.unmap(surplus);
  tell(events);
  return true;
}

void Resizer::release_idle_for(const NamedPool& named, std::size_t bytes) {
  // Where pages are costly, idle ones stay put until memory is short.
  if (bytes == 0 || segments_.has_costly_pages()) return;
  if (PagedPlacer* const placer = PagedPlacer::of(pools_.placer_for(named).policy()))
    placer->release_idle(bytes);
}

void Resizer::wait_for_work_on(const Block& block) {
  if (stream_pools_.is_on()) segments_.wait_for_device();
  if (!order_.is_asynchronous()) return;
  const auto meter = device_.meter(0);
  order_.uses().wait_on_host(block);
}

void Resizer::truncate(const void* pointer, std::size_t bytes) {
  const Lock lock(lock_);
  Block& block = open_block(pointer);
  tell(change_size(block, block.placement, bytes));
}

Resizer::Events Resizer::change_size(Block& block, const Placement& placement, std::size_t bytes,
                                     Pool* pool) {
  Observers& observers = watchers_.observers();
  if (pool == nullptr) watchers_.checker().resize(block, placement, bytes);
  watchers_.recorder().resize(block, bytes, pool != nullptr ? OwnRanges::reserve_of(placement) : 0);
  blocks_.ledger().remove(block);
  pools_.count_out(block);
  Events events{observers.describe(block), {}};
  if (pool == nullptr) {
    segments_.pageable().note_vacated(std::exchange(block.placement, placement));
  } else {
    blocks_.set_place(block, placement, segments_.address_of(placement));
    block.cease_to_be_plain();
    block.set_pool(pool->id());
  }
  block.size = bytes;
  blocks_.ledger().add(block, bytes);
  pools_.count_in(block);
  if (watchers_.has_any()) events.after = observers.describe(block);
  return events;
}

void Resizer::tell(const Events& events) noexcept {
  if (watchers_.has_any()) {
    watchers_.observers().tell(&Observer::on_free, events.before);
    watchers_.observers().tell(&Observer::on_allocate, events.after);
  }
  watchers_.tell_what_is_left();
}

}  // namespace berth::detail
