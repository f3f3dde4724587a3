#include <array>
#include <cstring>

#include "core/internal/paged_placer.hpp"
#include "core/src/engine/resizer.hpp"

// Taking a block's pages to a range of its own, where it can go on growing.

namespace berth::detail {
namespace {

/// Addresses cost nothing, and each move costs a wait and a call for every piece.
constexpr std::size_t times_to_grow = 16;
constexpr std::size_t most_room_to_grow = 64_GiB;
/// A block that shares all its pages keeps its offset within this much, so that the system's pages line up.
constexpr std::size_t system_pages = 4_KiB;

std::size_t most_for(std::size_t bytes, std::size_t reserve) noexcept {
  return reserve != 0 ? reserve : bytes + std::min(bytes, most_room_to_grow / times_to_grow) * times_to_grow;
}

Placement bytes_within(const Placement& place, std::size_t begin, std::size_t end) noexcept {
  return {end - std::min(begin, end), place.offset + begin, place.segment};
}

}  // namespace

bool Resizer::may_move_pages(const Block& block, std::size_t bytes, std::size_t reserve) const {
  if (!pools_.has_pages() || !device_.is_usable() || blocks_.guard_bytes() != 0) return false;
  if (pools_.named_of(block).keeps_pages || stream_pools_.has(block.pool())) return false;
  if (bytes < block.size || (bytes == block.size && reserve == 0)) return false;
  if (pools_.has_own_range(block)) {
    // One that has shrunk may still have pages that reach past the new range.
    const Pages own = own_pages_of(block);
    const std::size_t page = segments_.page_table(own.segment)->page();
    return own.offset + own.size <= align_up(block.placement.offset + most_for(bytes, reserve), page);
  }
  const PagedPlacer* const placer = PagedPlacer::of(pools_.placer_of(block).policy());
  return placer != nullptr && (reserve != 0 || bytes >= placer->page());
}

Pages Resizer::own_pages_of(const Block& block) const noexcept {
  const auto [size, offset, segment, cookie] = Placement(block.placement);
  const PageTable& table = *segments_.page_table(segment);
  if (!pools_.has_own_range(block)) return table.whole_within({segment, offset, size});
  const std::size_t begin = align_down(offset, table.page());
  return {segment, begin, table.next_border(offset + size) - begin};
}

void* Resizer::move_to_own_range(void* pointer, std::size_t bytes, const AllocateOptions& options) {
  const std::size_t reserve = options.reserve;
  Lock lock(lock_);
  Block& block = open_block(pointer);
  if (!may_move_pages(block, bytes, reserve)) return nullptr;
  lock.unlock();
  const KnownStream stream = order_.resolve(options.stream.value_or(Stream()));
  std::unique_ptr<FencedUses> arrival = BlockUses::prepare_arrival(stream);
  lock.lock();
  NamedPool& named = pools_.named_of(block);
  Pool& target = pools_.open_ranges(named);
  const std::size_t reserved_before = segments_.reserved_bytes();
  const std::optional<Placement> to = prepare_range(block, bytes, reserve);
  AtExit give_back([&] {
    if (to) target.policy().release(*to);
    watchers_.tell_what_is_left();
  });
  if (!to || !may_move_pages(block, bytes, reserve)) return nullptr;  // The pressure callback may have run.
  const Pages own = own_pages_of(block);
  wait_for_work_on(block);
  if (options.zeroed) zero_added_bytes(block, *to, bytes);
  if (!carry_bytes(block, *to)) return nullptr;
  give_back.cancel();

  // Nothing fails from here on.
  Pool& source = pools_.of(block);
  const Placement from = block.placement;
  static_cast<void>(segments_.open(*to));  // For its huge pages.
  watchers_.checker().allow(*to);
  watchers_.checker().mark_tail(*to, bytes);
  segments_.for_each_mapped(Pages{from.segment, from.offset, from.size}, [&](const Pages& edge) {
    watchers_.checker().mark_tail({edge.size, edge.offset, edge.segment}, 0);
  });
  if (order_.is_asynchronous()) BlockUses::arrive_raw(block, stream, std::move(arrival));
  const Events events = change_size(block, *to, bytes, &target);
  if (PagedPlacer* const placer = PagedPlacer::of(source.policy()); placer != nullptr && own.size != 0)
    placer->forget(own);
  source.policy().release(from);
  release_idle_for(named, segments_.reserved_bytes() - std::min(reserved_before, segments_.reserved_bytes()));
  void* const address = block.address;
  tell(events);
  return address;
}

std::optional<Placement> Resizer::prepare_range(const Block& block, std::size_t bytes, std::size_t reserve) {
  if (PageableMemory* const memory = segments_.pageable().memory(); memory != nullptr && reserve == 0) {
    const SlowWork slow(lock_);
    if (!memory->may_split()) return std::nullopt;
  }
  const NamedPool& named = pools_.named_of(block);
  OwnRanges& ranges = Pools::ranges_of(named);
  const Placement& from = block.placement;
  const std::size_t page = segments_.page_table(from.segment)->page();
  const Pages own = own_pages_of(block);
  const OwnRanges::Shape shape{.size = std::max(blocks_.rounded(bytes), from.size),
                               .most = most_for(bytes, reserve),
                               .is_reserve = reserve != 0,
                               .alignment = block.alignment(),
                               .page = page,
                               .lead = from.offset % (own.size != 0 ? page : std::min(page, system_pages))};
  std::optional<Placement> to;
  const auto attempt = [&] {
    to = ranges.open(shape);
    if (!to) return true;  // More memory would not help.
    AtExit give_back([&] { ranges.release(*std::exchange(to, std::nullopt)); });
    const std::size_t end = to->offset + to->size;
    const std::size_t own_begin = own.size != 0 ? to->offset + own.offset - from.offset : end;
    const std::size_t own_end = std::min(own_begin + own.size, end);
    if (!ranges.back({to->segment, to->offset, own_begin - std::min(own_begin, to->offset)}) ||
        !ranges.back({to->segment, own_end, end - own_end}))
      return false;
    give_back.cancel();
    return true;
  };
  return recovery_.find_pages(named, {.requested_bytes = shape.size - from.size}, attempt) ? to
                                                                                           : std::nullopt;
}

void Resizer::zero_added_bytes(const Block& block, const Placement& to, std::size_t bytes) {
  const Placement& from = block.placement;
  const Pages own = own_pages_of(block);
  // The first of them may be on a page that has yet to move.
  const std::size_t border =
      std::clamp(own.size != 0 ? own.offset + own.size - from.offset : 0, block.size, bytes);
  const std::array parts{bytes_within(from, block.size, border), bytes_within(to, border, bytes)};
  for (const Placement& part : parts) watchers_.checker().allow(part);
  run_on_device([&](Backend& backend) {
    for (const Placement& part : parts) {
      if (part.size != 0) backend.clear(segments_.locate(part), part.size, {});
    }
  });
}

bool Resizer::carry_bytes(const Block& block, const Placement& to) {
  const Placement& from = block.placement;
  const Pages own = own_pages_of(block);
  // The edges are the bytes before the block's own pages, and those after them.
  const std::size_t head =
      own.size != 0 ? std::min(block.size, own.offset - std::min(own.offset, from.offset)) : block.size;
  const std::size_t tail =
      own.size != 0 ? std::min(block.size, own.offset + own.size - from.offset) : block.size;
  const std::array edges{std::pair<std::size_t, std::size_t>(0, head), std::pair(tail, block.size)};

  std::size_t carried = 0;
  std::size_t remapped = 0;
  AtExit undo([&] {
    // The host has moved their pages, where a device has only copied.
    for (const auto& [begin, end] :
         std::span(edges).first(segments_.pageable().memory() != nullptr ? carried : 0))
      std::memcpy(segments_.address_of(from) + begin, segments_.address_of(to) + begin, end - begin);
  });
  for (const auto& [begin, end] : edges) {
    remapped += carry_edge(bytes_within(to, begin, end), bytes_within(from, begin, end));
    ++carried;
  }
  if (own.size != 0 && !segments_.move({to.segment, to.offset + own.offset - from.offset, own.size}, own))
    return false;
  undo.cancel();
  segments_.count_remapped(remapped);
  blocks_.ledger().copied_bytes += head + (block.size - tail) - remapped;
  return true;
}

std::size_t Resizer::carry_edge(const Placement& to, const Placement& from) {
  if (from.size == 0) return 0;
  watchers_.checker().allow(to);
  if (PageableMemory* const memory = segments_.pageable().memory()) {
    const SlowWork slow(lock_);
    return memory->move(segments_.address_of(to), {segments_.address_of(from), from.size});
  }
  run_on_device(
      [&](Backend& backend) { backend.copy(segments_.locate(to), segments_.locate(from), from.size, {}); });
  return 0;
}

void Resizer::run_on_device(const std::function<void(Backend&)>& enqueue) {
  // If the wait fails, the work may still be running as the new range goes.
  AtExit order_it([&] { order_.add_to_free_space({}); });
  device_.call_as_slow_work([&](Backend& backend) {
    enqueue(backend);
    backend.synchronize({});
  });
  order_it.cancel();
}

}  // namespace berth::detail
