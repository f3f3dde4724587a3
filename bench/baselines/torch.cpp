#include "bench/baselines/torch.hpp"

#include <algorithm>
#include <map>
#include <set>

namespace berth::bench {
namespace {

constexpr std::size_t size_step = 512;
constexpr std::size_t largest_small_request = 1_MiB;
constexpr std::size_t small_segment = 2_MiB;
constexpr std::size_t smallest_own_segment = 10_MiB;
constexpr std::size_t shared_large_segment = 20_MiB;
constexpr std::size_t segment_step = 2_MiB;

class TorchPolicy final : public Policy {
 public:
  explicit TorchPolicy(SegmentSource& source) noexcept : source_(source) {}

  std::optional<Placement> place(const Request& request) override {
    const std::size_t size = rounded(request);
    const Pool pool = pool_for(request);
    for (auto fit = free_.lower_bound({pool, size, 0, 0, 0}); fit != free_.end() && fit->pool == pool;
         ++fit) {
      if (owners_[fit->segment].segment.aligned(fit->offset, request.alignment) == fit->offset)
        return split(*fit, size);
    }
    return std::nullopt;
  }

  std::optional<Placement> grow(const Request& request) override {
    const std::size_t size = rounded(request);
    const std::optional<Segment> segment =
        source_.acquire(segment_size(size), std::max(request.alignment, source_.segment_alignment()));
    if (!segment) return std::nullopt;
    if (segment->id >= owners_.size()) owners_.resize(segment->id + 1);
    owners_[segment->id] = {*segment, pool_for(request), segments_made_++, {}};
    return split(add_free(segment->id, 0, segment->size), size);
  }

  void release(const Placement& placement) override {
    const std::map<std::size_t, std::size_t>& holes = owners_[placement.segment].holes;
    std::size_t begin = placement.offset;
    std::size_t end = placement.offset + placement.size;
    if (holes.contains(end)) end += remove_free(placement.segment, end);
    if (const auto after = holes.lower_bound(begin); after != holes.begin()) {
      const auto [offset, size] = *std::prev(after);
      if (offset + size == begin) begin -= remove_free(placement.segment, offset);
    }
    add_free(placement.segment, begin, end - begin);
  }

  /// PyTorch releases every idle segment, however little is needed.
  void trim(std::size_t /*bytes*/) override {
    for (const Owner& owner : owners_) {
      if (owner.holes.empty() || owner.holes.begin()->second != owner.segment.size) continue;
      remove_free(owner.segment.id, 0);
      source_.release(owner.segment.id);
    }
  }

 private:
  /// Each stream has a pool for small blocks and one for large.
  struct Pool {
    StreamId stream;
    std::size_t largest_request;

    friend auto operator<=>(const Pool&, const Pool&) = default;
  };

  struct Owner {
    Segment segment;
    Pool pool;
    std::uint64_t serial;                      ///< Stands for the segment's address: later ones are higher.
    std::map<std::size_t, std::size_t> holes;  ///< Sizes by offset.
  };

  /// Ordered for best fit, lowest address first.
  struct Hole {
    Pool pool;
    std::size_t size;
    std::uint64_t serial;
    std::size_t offset;
    SegmentId segment;

    friend auto operator<=>(const Hole&, const Hole&) = default;
  };

  [[nodiscard]] std::size_t rounded(const Request& request) const noexcept {
    return align_up(request.size, std::max(size_step, source_.alignment()));
  }

  [[nodiscard]] Pool pool_for(const Request& request) const noexcept {
    return {request.stream, rounded(request) <= largest_small_request ? largest_small_request : unlimited};
  }

  [[nodiscard]] static std::size_t segment_size(std::size_t size) noexcept {
    if (size <= largest_small_request) return small_segment;
    return size < smallest_own_segment ? shared_large_segment : align_up(size, segment_step);
  }

  Placement split(Hole hole, std::size_t size) {
    const std::size_t rest = hole.size - size;
    const bool splits =
        hole.pool.largest_request != unlimited ? rest >= size_step : rest > largest_small_request;
    if (splits) add_free(hole.segment, hole.offset + size, rest);
    remove_free(hole.segment, hole.offset);
    return {.size = splits ? size : hole.size, .offset = hole.offset, .segment = hole.segment};
  }

  Hole add_free(SegmentId segment, std::size_t offset, std::size_t size) {
    Owner& owner = owners_[segment];
    owner.holes.emplace(offset, size);
    return *free_.insert({owner.pool, size, owner.serial, offset, segment}).first;
  }

  /// Returns the hole's size.
  std::size_t remove_free(SegmentId segment, std::size_t offset) {
    Owner& owner = owners_[segment];
    const std::size_t size = owner.holes.extract(offset).mapped();
    free_.erase({owner.pool, size, owner.serial, offset, segment});
    return size;
  }

  SegmentSource& source_;
  std::vector<Owner> owners_;  ///< By segment id.
  std::set<Hole> free_;
  std::uint64_t segments_made_ = 0;
};

}  // namespace

PolicyInfo torch_policy() {
  return {.name = "torch",
          .summary = "a baseline: the default placement rules of PyTorch's CUDA allocator",
          .make = [](const Options&, SegmentSource& source) { return std::make_unique<TorchPolicy>(source); },
          .trusted = true};  // Unchecked like the built-in policies, so that their times compare.
}

}  // namespace berth::bench
