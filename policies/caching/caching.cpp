#include "policies/caching/caching.hpp"

#include <array>

#include "policies/support/growth.hpp"
#include "policies/support/space.hpp"

namespace berth::detail {
namespace {

/// Small blocks have segments of their own, so that one which lives long cannot hold a large segment.
constexpr std::size_t largest_small_block = 1_MiB;

class CachingPolicy final : public Policy {
 public:
  CachingPolicy(const Options& options, SegmentSource& source)
      : step_(options.has("step") ? align_up(std::min<std::size_t>(options.size("step"), PTRDIFF_MAX), source.alignment()) : 0),
        max_cached_(options.has("max_cached") ? options.size("max_cached") : unlimited),
        capacity_(source.capacity()),
        spaces_{Space(source, 0), Space(source, 1)},
        growth_(source, spaces_) {}

  [[nodiscard]] PolicyTraits traits() const override {
    // A block in the core's cache keeps its segment from being idle, which would defeat an exact bound.
    return {.cache_up_to = max_cached_ == unlimited ? unlimited : 0};
  }

  std::optional<Placement> place(const Request& request) override {
    if (step_ == 0) [[likely]] {
      return spaces_[space_for(request)].place(request);
    }
    const Request stepped = round_to_step(request);
    return spaces_[space_for(stepped)].place(stepped);
  }

  void release(const Placement& placement) override {
    Range& block = Range::of(placement);
    const Range& hole = spaces_[block.space].release(block);
    if (max_cached_ != unlimited && Space::spans_its_segment(hole)) growth_.limit_idle(max_cached_);
  }

  std::optional<Placement> grow(const Request& request) override {
    if (max_cached_ == unlimited) growth_.limit_idle_by_peak();
    const Request stepped = round_to_step(request);
    if (auto placement = growth_.grow(spaces_[space_for(stepped)], stepped)) return placement;
    // The core releases idle segments next. Once there are none, any place is better than failing.
    if (growth_.has_idle()) return std::nullopt;
    for (Space& space : spaces_) {
      if (auto placement = space.place(request)) return placement;
    }
    return stepped.size != request.size ? growth_.grow(spaces_[space_for(request)], request) : std::nullopt;
  }

  void trim(std::size_t bytes) override { growth_.release_idle(bytes); }

  std::optional<Placement> resize(const Placement& placement, std::size_t size) override {
    Range& block = Range::of(placement);
    return spaces_[block.space].resize(block, round_to_step({.size = size}).size);
  }

  [[nodiscard]] std::optional<std::size_t> largest_free(const BlockView& blocks) const override {
    return std::max(spaces_[0].largest_free(blocks), spaces_[1].largest_free(blocks));
  }

 private:
  [[nodiscard]] static std::size_t space_for(const Request& request) noexcept {
    return request.size > largest_small_block ? 1 : 0;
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
  std::array<Space, 2> spaces_;
  Growth growth_;
};

}  // namespace

PolicyInfo caching_policy() {
  return {
      .name = "caching",
      .summary = "a pool that grows by segments, splits and merges, with a bounded cache",
      .options = {{.name = "step",
                   .type = OptionType::size,
                   .help = "round sizes up to a multiple of this (unset: the backend's alignment)",
                   .minimum = 1},
                  {.name = "max_cached",
                   .type = OptionType::size,
                   .help = "the most to keep in idle segments (unset: twice the peak in use)"}},
      .make = [](const Options& options, SegmentSource& source) { return std::make_unique<CachingPolicy>(options, source); },
      .trusted = true};
}

}  // namespace berth::detail
