#pragma once

#include "blocks.hpp"

// `reduce-overhead` replays its graphs with no call of the allocator. Before it records another, it puts
// their pool back to the blocks that were live after the last one that it replayed.

namespace berth::cuda_shim {

struct Checkpoint final : caching::AllocatorState {
  MempoolId_t pool;
  std::vector<berth_torch_block> blocks;
};

[[nodiscard]] inline std::vector<berth_torch_block> live_blocks_in(DeviceIndex device,
                                                                   const std::string& pool) {
  std::vector<berth_torch_block> blocks = Layout(device).blocks;
  std::erase_if(blocks, [&](const berth_torch_block& block) { return !block.is_live || block.pool != pool; });
  return blocks;
}

[[nodiscard]] inline caching::CheckpointDelta restore(const Checkpoint& checkpoint, DeviceIndex device,
                                                      const std::string& pool, Blocks& blocks,
                                                      c10::DeleterFnPtr deleter) {
  caching::CheckpointDelta delta;
  for (const berth_torch_block& block : live_blocks_in(device, pool)) {
    delta.ptrs_freed.push_back(block.address);
    blocks.free(block.address);
  }
  for (const berth_torch_block& block : checkpoint.blocks) {
    blocks.allocate_at({block.size, device, static_cast<cudaStream_t>(block.stream)}, pool, block.address);
    delta.dataptrs_allocd.emplace_back(block.address, block.address, deleter,
                                       c10::Device(c10::kCUDA, device));
  }
  return delta;
}

}  // namespace berth::cuda_shim
