#include "policies/support/invariant.hpp"
#include "policies/support/space.hpp"

namespace berth::detail {

void Space::verify(std::span<const Placement> held) const {
  std::size_t holes = 0;
  std::size_t used = 0;
  std::size_t total = 0;
  for_each_segment([&](const Segment& segment, const Range& wall) {
    std::size_t end = 0;
    for (const Range* range = &wall.after(); range->kind != Range::Kind::wall; range = &range->after()) {
      require_invariant(range->segment == segment.id && range->offset == end && range->size != 0,
                        "the ranges do not tile their segment");
      end = range->end();
      if (range->kind == Range::Kind::hole) {
        require_invariant(range->before().kind != Range::Kind::hole, "two holes were not merged");
        ++holes;
        continue;
      }
      require_invariant(range->kind == Range::Kind::block, "a move has left a range behind");
      require_invariant(!held.empty() && held.front() == range->placement(),
                        "it has a block that the core has not");
      held = held.subspan(1);
      used += range->size;
    }
    require_invariant(end == segment.size, "the ranges do not fill their segment");
    total += segment.size;
  });
  require_invariant(held.empty(), "the core has a block that it has not");
  require_invariant(holes_.count_if_sound() == holes, "the index of holes does not match the holes");
  require_invariant(used == used_bytes_ && total == total_bytes_, "its totals do not match its ranges");
}

void Space::verify_each(std::span<const Space> spaces, std::span<const Placement> held) {
  std::size_t count = 0;
  for (const Space& space : spaces) {
    std::vector<Placement> own;
    std::ranges::copy_if(held, std::back_inserter(own),
                         [&](const Placement& block) { return space.has_segment(block.segment); });
    space.verify(own);
    count += own.size();
  }
  require_invariant(count == held.size(), "the core has a block in a segment that it has not");
}

}  // namespace berth::detail
