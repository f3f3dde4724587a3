#include "policies/compacting/sample.hpp"

#include <unordered_set>

namespace berth::detail {
namespace {

/// A stretch has this many times the free bytes that are needed, to give the plan a choice.
constexpr std::size_t times_the_need = 2;
/// Or at least this many ranges.
constexpr std::size_t shortest_stretch = 16;

class Collector {
 public:
  Collector(const BlockView& blocks, std::size_t bytes, std::size_t ranges) : blocks_(blocks), bytes_(bytes) {
    seen_.reserve(ranges);
  }

  [[nodiscard]] std::size_t size() const noexcept { return seen_.size(); }

  /// Adds at most `longest` ranges around `seed`, and returns the last.
  const Range* add_around(const Range& seed, std::size_t longest, bool goes_back) {
    if (!takes(seed)) return &seed;
    RangeRun stretch{&seed, &seed};
    std::size_t free = free_in(seed);
    bool goes_on = true;
    for (std::size_t length = 1; (goes_on || goes_back) && length < longest &&
                                 (length < shortest_stretch || free / times_the_need < bytes_);) {
      const bool is_back = goes_back && (!goes_on || length % 2 == 0);
      const Range& next = is_back ? stretch.first->before() : stretch.last->after();
      if (takes(next)) {
        (is_back ? stretch.first : stretch.last) = &next;
        free += free_in(next);
        ++length;
      } else {
        (is_back ? goes_back : goes_on) = false;
      }
    }
    // A hole finds its place by the block before it, so none outside may follow a block that can move.
    const Range& last = *stretch.last;
    const bool is_before_hole = last.after().kind == Range::Kind::hole;
    if (is_before_hole) stretch.last = takes(last.after()) ? &last.after() : &last.before();
    if (stretch.last != &stretch.first->before()) sample_.stretches.push_back(stretch);
    return &last;
  }
  void add_hole(const Range& hole) {
    if (takes(hole)) sample_.holes.push_back(&hole);
  }
  [[nodiscard]] Sample finish() && { return std::move(sample_); }

 private:
  [[nodiscard]] static std::size_t free_in(const Range& range) noexcept {
    return range.kind == Range::Kind::hole ? range.size : 0;
  }
  [[nodiscard]] bool takes(const Range& range) {
    const bool suits =
        range.kind == Range::Kind::hole ||
        (range.kind == Range::Kind::block && blocks_.mobility(range.block) == Mobility::movable);
    return suits && seen_.insert(&range).second;
  }

  const BlockView& blocks_;
  std::size_t bytes_;
  std::unordered_set<const Range*> seen_;
  Sample sample_;
};

}  // namespace

Sample whole_of(const Space& space) {
  Sample sample;
  sample.is_whole = true;
  space.for_each_segment([&](const Segment& /*segment*/, const Range& wall) {
    const Range* last = &wall.after();
    while (last->after().kind != Range::Kind::wall) last = &last->after();
    sample.stretches.push_back({&wall.after(), last});
  });
  return sample;
}

Sample Sampler::take(const Space& space, const BlockView& blocks, std::size_t bytes, std::size_t ranges) {
  Collector collector(blocks, bytes, ranges);
  std::vector<const Range*> largest;
  space.holes().from_largest([&](const Range& hole) {
    largest.push_back(&hole);
    return largest.size() < ranges / 4;
  });
  for (auto hole = largest.begin(); hole != largest.end() && collector.size() < ranges / 2; ++hole)
    collector.add_around(**hole, ranges / 4, true);

  if (rover_ == nullptr || rover_->kind == Range::Kind::spare)
    rover_ = largest.empty() ? &space.any_range() : largest.back();
  for (std::size_t skipped = 0; collector.size() + skipped < ranges * 3 / 4; ++skipped)
    rover_ = &collector.add_around(*rover_, ranges / 4, false)->after();

  for (const Range* const hole : largest) collector.add_hole(*hole);
  return std::move(collector).finish();
}

}  // namespace berth::detail
