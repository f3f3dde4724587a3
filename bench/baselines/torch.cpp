#include <algorithm>

#include "bench/baselines/baselines.hpp"
#include "bench/baselines/torch_pools.hpp"

namespace berth::bench {
namespace {

constexpr std::size_t small_segment = 2_MiB;
constexpr std::size_t smallest_own_segment = 10_MiB;
constexpr std::size_t shared_large_segment = 20_MiB;
constexpr std::size_t segment_step = 2_MiB;

class TorchPolicy final : public Policy {
 public:
  explicit TorchPolicy(SegmentSource& source) noexcept : source_(source), pools_(source.alignment()) {}

  std::optional<Placement> place(const Request& request) override {
    pools_.stock();
    const TorchPools::Hole* const hole = pools_.next_fit(request);
    if (hole == nullptr) return std::nullopt;
    return pools_.take(hole->segment, hole->offset, share_of(hole->size, request));
  }

  std::optional<Placement> grow(const Request& request) override {
    pools_.stock();
    const std::optional<Segment> segment = source_.acquire(
        segment_size(pools_.rounded(request)), std::max(request.alignment, source_.segment_alignment()));
    if (!segment) return std::nullopt;
    pools_.add_segment(*segment, pools_.pool_for(request), source_);
    pools_.add_free(segment->id, 0, segment->size);
    return pools_.take(segment->id, 0, share_of(segment->size, request));
  }

  void release(const Placement& placement) override { pools_.release(placement); }

  /// PyTorch releases every idle segment, however little is needed.
  void trim(std::size_t /*bytes*/) override {
    for (const TorchPools::Owner& owner : pools_.owners()) {
      const Segment segment = owner.segment;
      if (owner.holes.empty() || owner.holes.begin()->second != segment.size) continue;
      pools_.remove_free(segment.id, 0, segment.size);
      pools_.remove_segment(segment.id);
      source_.release(segment.id);
    }
  }

  void verify(std::span<const Placement> held) const override {
    std::size_t bytes = 0;
    for (const TorchPools::Owner& owner : pools_.owners()) bytes += owner.segment.size;
    pools_.verify(held, bytes);
  }

 private:
  [[nodiscard]] static std::size_t segment_size(std::size_t size) noexcept {
    if (size <= TorchPools::largest_small_request) return small_segment;
    return size < smallest_own_segment ? shared_large_segment : align_up(size, segment_step);
  }

  /// How much of a hole a request gets: all of it, if the rest is too small to split off.
  [[nodiscard]] std::size_t share_of(std::size_t hole_size, const Request& request) const noexcept {
    const std::size_t size = pools_.rounded(request);
    const std::size_t rest = hole_size - size;
    const bool splits = pools_.pool_for(request).is_small() ? rest >= TorchPools::size_step
                                                            : rest > TorchPools::largest_small_request;
    return splits ? size : hole_size;
  }

  SegmentSource& source_;
  TorchPools pools_;
};

}  // namespace

PolicyInfo torch_policy() {
  return {.name = "torch",
          .summary = "a baseline: the default placement rules of PyTorch's CUDA allocator",
          .make = make_policy<TorchPolicy>,
          .trusted = true};  // Unchecked like the built-in policies, so that their times compare.
}

}  // namespace berth::bench
