#pragma once

#include <span>

#include "history.hpp"

// Berth's figures and layout in PyTorch's structures, added to those of the previous allocator.

namespace berth::cuda_shim {

inline void add_figures(c10::CachingAllocator::StatArray& stats, const berth_torch_classes& classes) {
  auto* stat = stats.data();  // They are in the same order.
  for (const berth_torch_figure& figure : {classes.all, classes.small, classes.large}) {
    stat->current += figure.current;
    stat->peak += figure.peak;
    stat->allocated += figure.added;
    stat->freed += figure.removed;
    ++stat;
  }
}

inline void add_figures(caching::DeviceStats& stats, DeviceIndex device, [[maybe_unused]] Pools& pools) {
  const berth_torch_figures figures = berth->figures(device, true);
  add_figures(stats.allocation, figures.blocks);
  add_figures(stats.allocated_bytes, figures.rounded_bytes);
  add_figures(stats.requested_bytes, figures.requested_bytes);
  add_figures(stats.segment, figures.runs);
  add_figures(stats.reserved_bytes, figures.reserved_bytes);
  add_figures(stats.active, figures.active_blocks);
  add_figures(stats.active_bytes, figures.active_bytes);
  add_figures(stats.inactive_split, figures.split_segments);
  add_figures(stats.inactive_split_bytes, figures.split_bytes);
  stats.num_alloc_retries += figures.retries;
  stats.num_device_alloc += figures.takes;
  stats.num_device_free += figures.returns;
  stats.num_sync_all_streams += figures.host_waits;
#if BERTH_TORCH_SINCE(13)
  for (const auto& [name, id] : pools.ids_on(device))
    add_figures(stats.reserved_bytes_by_private_pools[id], berth->reserved_in_pool(device, name.c_str()));
#endif
}

/// `blocks` are those in the run.
[[nodiscard]] inline caching::SegmentInfo describe_run(const berth_torch_run& run,
                                                       std::span<const berth_torch_block> blocks,
                                                       History& history) {
  caching::SegmentInfo segment;
  segment.address = number_of(run.address);
  segment.total_size = run.size;
  // A stream's memory may have passed to another, and one policy may serve all.
  segment.stream = blocks.empty() ? run.stream : blocks.front().stream;
  segment.is_large = !run.is_small;
  segment.is_expandable = run.is_paged;
  std::size_t done = segment.address;
  const auto add_hole_up_to = [&](std::size_t end) {
    if (end > done) segment.blocks.emplace_back().size = end - done;
  };
  for (const berth_torch_block& block : blocks) {
    add_hole_up_to(number_of(block.address));
    done = number_of(block.address) + block.placed_size;
    segment.blocks.push_back({.size = block.placed_size,
                              .requested_size = block.size,
                              .allocated = block.is_live,
                              .active = true,
                              .context_when_allocated = history.stack_of(block.address)});
    segment.allocated_size += block.is_live ? block.placed_size : 0;
    segment.active_size += block.placed_size;
    segment.requested_size += block.size;
  }
  add_hole_up_to(segment.address + run.size);
  return segment;
}

/// Those of one pool, or with the default id those of all.
inline void add_segments(std::vector<caching::SegmentInfo>& segments, DeviceIndex device, MempoolId_t wanted,
                         Pools& pools, History& history) {
  const Layout layout(device);
  const auto ids = pools.ids_on(device);
  const auto first_from = [&](std::size_t address) {
    return std::ranges::lower_bound(layout.blocks, address, std::less(),
                                    [](const berth_torch_block& block) { return number_of(block.address); });
  };
  for (const berth_torch_run& run : layout.runs) {
    const auto named = ids.find(run.pool);
    const MempoolId_t id = named != ids.end() ? named->second : MempoolId_t();
    if (wanted != MempoolId_t() && wanted != id) continue;
    const std::size_t begin = number_of(run.address);
    caching::SegmentInfo& segment =
        segments.emplace_back(describe_run(run, {first_from(begin), first_from(begin + run.size)}, history));
    segment.device = device;
    segment.owner_private_pool_id = id;
  }
}

inline void add_sizes_by_stream(std::vector<caching::StreamSegmentSize>& sizes, DeviceIndex device) {
  std::map<std::pair<void*, bool>, std::size_t> totals;
  for (const berth_torch_run& run : Layout(device).runs) {
    if (run.is_paged) totals[{run.stream, run.is_small}] += run.size;
  }
  for (const auto& [key, bytes] : totals)
    sizes.emplace_back(static_cast<cudaStream_t>(key.first), key.second, bytes);
}

}  // namespace berth::cuda_shim
