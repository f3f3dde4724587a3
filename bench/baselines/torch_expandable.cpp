#include <algorithm>
#include <bit>

#include "bench/baselines/baselines.hpp"
#include "bench/baselines/torch_pools.hpp"
#include "core/internal/core_source.hpp"
#include "core/internal/page_set.hpp"

namespace berth::bench {
namespace {

constexpr std::size_t small_page = 2_MiB;
constexpr std::size_t large_page = 20_MiB;
constexpr std::size_t pages_per_range = 8192;

class ExpandablePolicy final : public Policy {
 public:
  explicit ExpandablePolicy(SegmentSource& source) noexcept : source_(source), pools_(source.alignment()) {}

  std::optional<Placement> place(const Request& request) override {
    pools_.stock();
    const Hole* hole = pools_.next_fit(request);
    if (hole == nullptr) return std::nullopt;
    // A hole that could expand counts as the size that it could reach.
    for (const Hole* next = nullptr;
         (next = pools_.next_fit(request, hole)) != nullptr && reach(*next) < reach(*hole);)
      hole = next;
    return pools_.take(hole->segment, hole->offset, pools_.rounded(request));
  }

  std::optional<Placement> grow(const Request& request) override {
    const std::size_t size = pools_.rounded(request);
    const std::size_t page = page_of(pools_.pool_for(request));
    std::optional<Pages> block = find_addresses(request);
    if (!block && size <= source_.room() && add_range(request)) block = find_addresses(request);
    if (!block) return std::nullopt;
    bool is_mapped = true;
    mapped_[block->segment].for_each_run(
        false, block->offset / page * page, round_up(block->offset + size, page),
        [&](std::size_t offset, std::size_t bytes) {
          pools_.stock();
          is_mapped = is_mapped && map({block->segment, offset, bytes}, page);
          if (!is_mapped) return;
          mapped_[block->segment].assign(offset, bytes, true);
          pools_.add_free(block->segment, offset, bytes);
        });
    return is_mapped ? std::optional(pools_.take(block->segment, block->offset, size)) : std::nullopt;
  }

  void release(const Placement& placement) override { pools_.release(placement); }

  /// PyTorch unmaps every free page, however little is needed.
  void trim(std::size_t /*bytes*/) override {
    pools_.stock();  // From here on it moves no owner.
    for (const TorchPools::Owner& owner : pools_.owners()) {
      const Segment segment = owner.segment;
      const std::size_t page = page_of(owner.pool);
      for (auto hole = owner.holes.begin(); hole != owner.holes.end();) {
        const auto [offset, size] = *hole++;
        const std::size_t begin = round_up(offset, page);
        const std::size_t end = (offset + size) / page * page;
        if (begin >= end) continue;
        pools_.stock();
        pools_.remove_free(segment.id, begin, end - begin);
        mapped_[segment.id].assign(begin, end - begin, false);
        source_.unmap({segment.id, begin, end - begin});
      }
      if (segment.size == 0 || mapped_[segment.id].meets(0, segment.size)) continue;
      pools_.remove_segment(segment.id);
      source_.release(segment.id);
    }
  }

  void verify(std::span<const Placement> held) const override {
    std::size_t total = 0;
    for (const TorchPools::Owner& owner : pools_.owners()) {
      mapped_[owner.segment.id].for_each_run(
          true, 0, owner.segment.size, [&](std::size_t /*offset*/, std::size_t bytes) { total += bytes; });
    }
    pools_.verify(held, total);
  }

 private:
  using Hole = TorchPools::Hole;

  [[nodiscard]] static std::size_t page_of(TorchPools::Pool pool) noexcept {
    return pool.is_small() ? small_page : large_page;
  }
  [[nodiscard]] static std::size_t round_up(std::size_t bytes, std::size_t page) noexcept {
    return (bytes + page - 1) / page * page;
  }

  /// Each of PyTorch's pages is one piece of the driver's memory.
  [[nodiscard]] bool map(const Pages& pages, std::size_t page) {
    detail::CoreSource* const pieces = detail::CoreSource::of(source_);
    return pieces != nullptr && pieces->has_costly_pages() ? pieces->map_pieces(pages, page)
                                                           : source_.map(pages);
  }

  /// Where the unmapped pages from `offset` on end.
  [[nodiscard]] std::size_t end_of_unmapped(SegmentId segment, std::size_t offset) const noexcept {
    const std::size_t size = pools_.owners()[segment].segment.size;
    return offset < size ? mapped_[segment].first(true, offset, size) : size;
  }

  [[nodiscard]] std::size_t reach(const Hole& hole) const noexcept {
    return end_of_unmapped(hole.segment, hole.offset + hole.size) - hole.offset;
  }

  /// The lowest stretch of holes and unmapped pages that is long enough. No hole alone is.
  [[nodiscard]] std::optional<Pages> find_addresses(const Request& request) const {
    const std::size_t size = pools_.rounded(request);
    for (const TorchPools::Owner& owner : pools_.owners()) {
      const Segment& segment = owner.segment;
      if (owner.pool != pools_.pool_for(request)) continue;
      for (std::size_t end = 0; end < segment.size;) {
        end = mapped_[segment.id].first(false, end, segment.size);
        std::size_t begin = end;
        auto hole = owner.holes.lower_bound(end);
        if (hole != owner.holes.begin() && std::prev(hole)->first + std::prev(hole)->second == end)
          begin = std::prev(hole)->first;
        for (end = end_of_unmapped(segment.id, end); hole != owner.holes.end() && hole->first == end; ++hole)
          end = end_of_unmapped(segment.id, end + hole->second);
        const std::size_t offset = segment.aligned(begin, request.alignment);
        if (offset + size <= end) return Pages{segment.id, offset, size};
      }
    }
    return std::nullopt;
  }

  [[nodiscard]] bool add_range(const Request& request) {
    pools_.stock();
    const std::size_t page = page_of(pools_.pool_for(request));
    const std::size_t bytes =
        std::max(pages_per_range * page, round_up(pools_.rounded(request) + request.alignment, page));
    const std::optional<Segment> segment = source_.reserve(bytes, small_page);
    if (!segment) return false;
    try {
      if (segment->id >= mapped_.size()) mapped_.resize(segment->id + 1);
      mapped_[segment->id] = detail::PageSet(bytes, small_page);
    } catch (const std::bad_alloc&) {
      source_.release(segment->id);
      throw;
    }
    pools_.add_segment(*segment, pools_.pool_for(request), source_);
    return true;
  }

  SegmentSource& source_;
  TorchPools pools_;
  std::vector<detail::PageSet> mapped_;  ///< By segment id.
};

}  // namespace

PolicyInfo torch_expandable_policy() {
  return {.name = "torch-expandable",
          .summary = "a baseline: the rules of PyTorch's expandable segments",
          .make = make_policy<ExpandablePolicy>,
          .needs = {Feature::remap},
          .trusted = true};
}

}  // namespace berth::bench
