#include "core/src/threads/lease_table.hpp"

#include <algorithm>
#include <bitset>

namespace berth::detail {
namespace {

/// A block that outlives its lease splits the free space, and small leases keep such blocks close together.
constexpr std::size_t least_lease = 64_KiB;
/// A lease is half of what its heap has already, up to this, so that a heap soon stops asking.
constexpr std::size_t largest_shared_lease = 256_MiB;
/// The leases stay within this many times the peak in use, plus a little for each heap's cache.
constexpr std::size_t most_peaks_leased = 3;
constexpr std::size_t spare_bytes_for_a_heap = 8_MiB;
constexpr std::size_t spare_part_of_capacity = 8;
/// No block has this number, so the policy takes a lease for one that cannot move.
constexpr BlockId no_block = UINT32_MAX;

}  // namespace

void LeaseTable::make_room(ThreadHeap& heap, std::size_t bytes) {
  std::size_t own = 0;
  for (const Lease& lease : leases_) own += lease.heap == &heap ? lease.placement.size : 0;
  const std::size_t least = align_up(
      std::max({bytes, least_lease, Lessor::of(main_.policy())->least_lease()}), blocks_.default_alignment());
  const std::size_t ample = std::max(least, std::min(own / 2, largest_shared_lease) / least * least);
  const auto adds = [&](std::size_t size, Source source) {
    return is_affordable(size, bytes, source) && try_add(heap, size, source);
  };
  main_.flush_cache();
  do {
    for (const Source source : {Source::free_space, Source::new_memory}) {
      if (adds(ample, source) || (least != ample && adds(least, source))) return;
    }
  } while (end_idle());
}

bool LeaseTable::is_affordable(std::size_t size, std::size_t request, Source source) const noexcept {
  std::size_t leased = 0;
  std::bitset<most_shards> heaps;
  for (const Lease& lease : leases_) {
    leased += lease.placement.size;
    heaps.set(lease.heap->id());
  }
  const Ledger& ledger = blocks_.ledger();
  const std::size_t peak = std::max<std::size_t>(ledger.peak_live_bytes, ledger.live_bytes + request);
  const std::size_t spare =
      std::min((heaps.count() + 1) * spare_bytes_for_a_heap, blocks_.limit() / spare_part_of_capacity);
  // Earlier leases may have left holes that are too small for a new one.
  const std::size_t held = source == Source::new_memory ? segments_.reserved_bytes() : leased;
  return held + size <= most_peaks_leased * peak + spare;
}

bool LeaseTable::try_add(ThreadHeap& heap, std::size_t bytes, Source source) {
  if (bytes > blocks_.available()) return false;
  if (leases_.size() == leases_.capacity()) leases_.reserve(2 * leases_.size() + 1);
  Policy& policy = main_.policy();
  const Request request{bytes, blocks_.default_alignment(), 0, no_block};
  const std::optional<Placement> placement =
      source == Source::free_space ? policy.place(request) : policy.grow(request);
  if (!placement) return false;
  AtExit give_back([&] { policy.release(*placement); });
  void* const address = segments_.open(*placement);
  if (address == nullptr || !heap.tenant().add_lease(*placement)) return false;
  give_back.cancel();
  leases_.insert(first_after(address), {static_cast<std::byte*>(address), *placement, &heap});
  // A heap does not say which pages its blocks leave, so this starts the timer that ends it when it is idle.
  segments_.pageable().note_vacated(*placement);
  return true;
}

bool LeaseTable::end_idle() {
  for (const Lease& lease : leases_) lease.heap->flush_cache();
  return std::erase_if(leases_, [&](const Lease& lease) {
           if (!lease.heap->tenant().end_lease_if_idle(lease.placement)) return false;
           segments_.pageable().note_vacated(lease.placement);
           main_.policy().release(lease.placement);
           return true;
         }) != 0;
}

void LeaseTable::forget_all() noexcept {
  for (const Lease& lease : leases_) segments_.pageable().note_vacated(lease.placement);
  leases_.clear();
}

ThreadHeap* LeaseTable::heap_at(const void* address) const noexcept {
  const auto after = first_after(address);
  if (after == leases_.begin()) return nullptr;
  const Lease& lease = *std::prev(after);
  return std::less()(static_cast<const std::byte*>(address), lease.address + lease.placement.size)
             ? lease.heap
             : nullptr;
}

std::vector<LeaseTable::Lease>::const_iterator LeaseTable::first_after(const void* address) const noexcept {
  return std::ranges::upper_bound(leases_, static_cast<const std::byte*>(address), {}, &Lease::address);
}

}  // namespace berth::detail
