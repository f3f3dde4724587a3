#include "policies/caching/caching.hpp"

#include <array>

#include "policies/support/growth.hpp"
#include "policies/support/space_tenant.hpp"

namespace berth::detail {
namespace {

/// A block that would take less than this share of a large idle segment gets a new segment if it can.
/// Were it to live long, it would keep the large one from its size of request, and from being released.
constexpr std::size_t least_share_of_large_segment = 8;

/// As under PyTorch.
constexpr std::size_t largest_small = 1_MiB;
/// Small blocks may hold this share of the pool, in segments that are otherwise idle, or else one of this
/// size.
constexpr std::size_t tolerated_share = 8;
constexpr std::size_t tolerated_segment = 8_MiB;
/// Beyond this, mixing saves nothing worth a look at each segment.
constexpr std::size_t largest_mixed_pool = 16_GiB;

/// Whether a segment has a few small blocks, and no other.
bool is_held_by_small_blocks(const Range& wall) noexcept {
  constexpr int most_ranges = 16;
  std::size_t used = 0;
  const Range* range = &wall.after();
  for (int count = 0; count < most_ranges && range->kind != Range::Kind::wall;
       ++count, range = &range->after())
    used += range->kind == Range::Kind::hole ? 0 : range->size;
  return range->kind == Range::Kind::wall && used != 0 && used <= largest_small;
}

std::size_t step_of(const Options& options, const SegmentSource& source) {
  if (!options.has("step")) return 0;
  return align_up(std::min<std::size_t>(options.size("step"), PTRDIFF_MAX), source.alignment());
}

/// Small and large blocks share segments, which is tighter, until one small block that lives long could hold
/// much of the pool. From then on small blocks have segments of their own, in the second space.
class CachingPolicy final : public CachingPool, public Lessor {
 public:
  CachingPolicy(const Options& options, SegmentSource& source)
      : step_(step_of(options, source)),
        max_cached_(options.has("max_cached") ? options.size("max_cached") : unlimited),
        capacity_(source.capacity()),
        spaces_{Space(source), Space(source)},
        growth_(source, spaces_) {}

  [[nodiscard]] PolicyTraits traits() const override {
    // A block in the core's cache keeps its segment from being idle, which would defeat an exact bound.
    return {.cache_up_to = max_cached_ == unlimited ? unlimited : 0};
  }

  std::optional<Placement> place(const Request& request) override {
    // A branch and not a choice of pointer, on which every later load would wait.
    if (step_ != 0 || request.size <= largest_apart_) return place_apart_or_in_steps(request);
    return place_sparingly(spaces_[0], request);
  }

  void release(const Placement& placement) override {
    if (max_cached_ != unlimited || spaces_[1].has_segment(placement.segment))
      return release_apart_or_with_limit(placement);
    spaces_[0].release(Range::of(placement));
  }

  std::optional<Placement> grow(const Request& request) override {
    if (max_cached_ == unlimited) growth_.limit_idle_by_peak();
    const Request stepped = round_to_step(request);
    if (largest_apart_ == 0 && could_small_blocks_hold_much(stepped)) largest_apart_ = largest_small;
    if (auto placement = growth_.grow(space_for(stepped), stepped)) return placement;
    if (auto placement = space_for(stepped).place(stepped)) return placement;
    // The core releases idle segments next. Once there are none, no rule is worth failing for.
    if (idle_bytes() != 0) return std::nullopt;
    for (const Request& either : {stepped, request}) {
      for (Space& space : spaces_) {
        if (auto placement = space.place(either)) return placement;
      }
    }
    return stepped.size != request.size ? growth_.grow(space_for(request), request) : std::nullopt;
  }

  void trim(std::size_t bytes) override { growth_.release_idle(bytes); }

  std::optional<Placement> resize(const Placement& placement, std::size_t size) override {
    return space_of(placement).resize(Range::of(placement), round_to_step({.size = size}).size);
  }

  [[nodiscard]] std::optional<std::size_t> largest_free(const BlockView& blocks) const override {
    return std::max(spaces_[0].largest_free(blocks), spaces_[1].largest_free(blocks));
  }
  void verify(std::span<const Placement> held) const override { Space::verify_each(spaces_, held); }

  [[nodiscard]] std::size_t idle_bytes() const override { return growth_.idle_bytes(); }
  [[nodiscard]] Tenant& add_tenant() override { return tenants_.add(spaces_[0]); }
  [[nodiscard]] std::size_t least_lease() const noexcept override { return 2 * largest_small; }

 private:
  [[nodiscard]] Space& space_for(const Request& request) noexcept {
    return spaces_[request.size <= largest_apart_ ? 1 : 0];
  }
  [[nodiscard]] Space& space_of(const Placement& placement) noexcept {
    return spaces_[spaces_[1].has_segment(placement.segment) ? 1 : 0];
  }

  [[nodiscard, gnu::always_inline]] static std::optional<Placement> place_sparingly(Space& space,
                                                                                    const Request& request) {
    return space.place(request, [&](const Range& hole) {
      return hole.size / least_share_of_large_segment >
                 std::max(request.size, Growth::largest_shared / least_share_of_large_segment) &&
             Space::spans_its_segment(hole);
    });
  }

  [[nodiscard, gnu::noinline]] std::optional<Placement> place_apart_or_in_steps(const Request& request) {
    const Request stepped = round_to_step(request);
    return place_sparingly(space_for(stepped), stepped);
  }
  [[gnu::noinline]] void release_apart_or_with_limit(const Placement& placement) {
    const Range& hole = space_of(placement).release(Range::of(placement));
    if (max_cached_ != unlimited && Space::spans_its_segment(hole)) growth_.limit_idle(max_cached_);
  }

  /// Whether they hold a good part of the pool already, or could do so by one block in the request's segment.
  [[nodiscard]] bool could_small_blocks_hold_much(const Request& request) const noexcept {
    const std::size_t pool = spaces_[0].total_bytes();
    if (pool > largest_mixed_pool) return true;
    std::size_t held = 0;
    spaces_[0].for_each_segment([&](const Segment& segment, const Range& wall) {
      held += segment.size > 2 * Growth::granule && is_held_by_small_blocks(wall) ? segment.size : 0;
    });
    return held > pool / tolerated_share || request.size > std::max(pool, tolerated_segment);
  }

  [[nodiscard]] Request round_to_step(Request request) const noexcept {
    if (step_ == 0) return request;
    const std::size_t size = ((request.size - 1) / step_ + 1) * step_;
    if (size <= std::min<std::size_t>(capacity_, PTRDIFF_MAX)) request.size = size;
    return request;
  }

  std::size_t step_;  ///< 0 if sizes are left as the core rounds them.
  std::size_t max_cached_;
  std::size_t capacity_;
  std::size_t largest_apart_ = 0;  ///< Of the blocks that go to the second space.
  std::array<Space, 2> spaces_;
  SpaceTenants tenants_;
  Growth growth_;
};

}  // namespace

std::unique_ptr<CachingPool> make_caching_pool(SegmentSource& source) {
  const PolicyInfo caching = caching_policy();
  return std::make_unique<CachingPolicy>(Options(Spec{caching.name, {}}, caching.options), source);
}

PolicyInfo caching_policy() {
  return {.name = "caching",
          .summary = "a pool that grows by segments, splits and merges, with a bounded cache",
          .options = {{.name = "step",
                       .type = OptionType::size,
                       .help = "round sizes up to a multiple of this (unset: the backend's alignment)",
                       .minimum = 1},
                      {.name = "max_cached",
                       .type = OptionType::size,
                       .help = "the most to keep in idle segments (unset: twice the peak in use)"},
                      Lessor::thread_heaps_option(),
                      Lessor::peak_slack_option()},
          .make = make_policy<CachingPolicy>,
          .trusted = true};
}

}  // namespace berth::detail
