#include "policies/support/space.hpp"

// The member of Space that finds its longest free run.

namespace berth::detail {
namespace {

enum class Way : std::uint8_t { up, down };

/// The neighbour in memory, which may be on the other side of a lease's wall.
const Range& beside(const Range& range, Way way) noexcept {
  for (const Range* from = &range;;) {
    const Range& next = way == Way::up ? from->after() : from->before();
    if (next.kind == Range::Kind::lease) {
      from = way == Way::up ? next.opening : next.closing;
    } else if (next.kind == Range::Kind::wall && next.lease != nullptr) {
      from = next.lease;
    } else {
      return next;
    }
  }
}

}  // namespace

std::size_t Space::largest_free(const BlockView& blocks,
                                const std::function<std::size_t(const Pages&)>& usable,
                                std::size_t most_if_set_aside) const {
  std::size_t largest = 0;
  const auto is_cached = [&](const Range& range) {
    return range.kind == Range::Kind::block && blocks.mobility(range.block) == Mobility::cached;
  };
  // Measures a run, unless a cached block comes before `seed` in it, and so is a seed too.
  const auto measure_around = [&](const Range& seed) {
    const Range* first = &seed;
    while (beside(*first, Way::down).kind == Range::Kind::hole) first = &beside(*first, Way::down);
    if (is_cached(beside(*first, Way::down))) return;
    Pages run{first->segment, first->offset, 0};
    for (const Range* range = first; range->kind == Range::Kind::hole || is_cached(*range);
         range = &beside(*range, Way::up))
      run.size += range->size;
    if (run.size > largest) largest = std::max(largest, usable(run));
  };
  const auto usable_in = [&](const Range& hole) { return usable({hole.segment, hole.offset, hole.size}); };

  largest = holes_.largest(largest, usable_in, most_if_set_aside);
  for (const Space* const tenant : tenants_) {
    largest = tenant->holes_.largest(largest, usable_in, unlimited);
    for (const Range* wall = &tenant->last_wall_.after(); wall != &tenant->last_wall_;
         wall = &wall->lease->closing->after()) {
      measure_around(wall->after());
      if (const Range& next = beside(*wall->lease, Way::up); next.kind == Range::Kind::hole)
        measure_around(next);
    }
  }
  const auto measure_cached = [&](const Placement& cached) {
    if (has_segment(cached.segment)) measure_around(Range::of(cached));
  };
  blocks.for_each_cached(std::cref(measure_cached));  // A std::function holds a reference without the heap.
  return largest;
}

}  // namespace berth::detail
