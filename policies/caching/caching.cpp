#include "policies/caching/caching.hpp"

#include "policies/support/growth.hpp"
#include "policies/support/space_policy.hpp"

namespace berth::detail {
namespace {

/// A block that would take less than this share of a large idle segment gets a new segment if it can.
/// Were it to live long, it would keep the large one from its size of request, and from being released.
constexpr std::size_t least_share_of_large_segment = 8;

std::size_t step_of(const Options& options, const SegmentSource& source) {
  if (!options.has("step")) return 0;
  return align_up(std::min<std::size_t>(options.size("step"), PTRDIFF_MAX), source.alignment());
}

class CachingPolicy final : public SpacePolicy {
 public:
  CachingPolicy(const Options& options, SegmentSource& source)
      : SpacePolicy(source),
        step_(step_of(options, source)),
        max_cached_(options.has("max_cached") ? options.size("max_cached") : unlimited),
        capacity_(source.capacity()),
        growth_(source, space()) {}

  [[nodiscard]] PolicyTraits traits() const override {
    // A block in the core's cache keeps its segment from being idle, which would defeat an exact bound.
    return {.cache_up_to = max_cached_ == unlimited ? unlimited : 0};
  }

  std::optional<Placement> place(const Request& request) override {
    return step_ == 0 ? place_sparingly(request) : place_in_steps(request);
  }

  void release(const Placement& placement) override {
    const Range& hole = space().release(Range::of(placement));
    if (max_cached_ != unlimited && Space::spans_its_segment(hole)) growth_.limit_idle(max_cached_);
  }

  std::optional<Placement> grow(const Request& request) override {
    if (max_cached_ == unlimited) growth_.limit_idle_by_peak();
    const Request stepped = round_to_step(request);
    if (auto placement = growth_.grow(stepped)) return placement;
    if (auto placement = space().place(stepped)) return placement;
    // The core releases idle segments next. Once there are none, the step is not worth failing for.
    if (stepped.size == request.size || growth_.has_idle()) return std::nullopt;
    if (auto placement = space().place(request)) return placement;
    return growth_.grow(request);
  }

  void trim(std::size_t bytes) override { growth_.release_idle(bytes); }

  std::optional<Placement> resize(const Placement& placement, std::size_t size) override {
    return SpacePolicy::resize(placement, round_to_step({.size = size}).size);
  }

 private:
  [[nodiscard, gnu::always_inline]] std::optional<Placement> place_sparingly(const Request& request) {
    return space().place(request, [&](const Range& hole) {
      return hole.size / least_share_of_large_segment >
                 std::max(request.size, Growth::largest_shared / least_share_of_large_segment) &&
             Space::spans_its_segment(hole);
    });
  }

  [[nodiscard, gnu::noinline]] std::optional<Placement> place_in_steps(const Request& request) {
    return place_sparingly(round_to_step(request));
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
  Growth growth_;
};

}  // namespace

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
Lessor::peak_slack_option()},
          .make = make_policy<CachingPolicy>,
          .trusted = true};
}

}  // namespace berth::detail
