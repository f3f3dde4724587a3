#pragma once

#include <cstring>

#include "sides.hpp"

// The handles by which `torch.multiprocessing` passes a block to another process. PyTorch keeps the block
// live until its last reader is done, and a live block's pages stay where they are.

namespace berth::cuda_shim {

/// A ticket follows it. PyTorch's own allocator takes the first byte for a version that it does not know.
inline constexpr std::string_view ticket_mark = "berth-1";
static_assert(ticket_mark.size() + sizeof(berth_torch_ticket) != CUDA_IPC_HANDLE_SIZE);

[[nodiscard]] inline caching::ShareableHandle share(void* block) {
  berth_torch_shared shared;
  if (!berth->share(block, &shared)) return previous->shareIpcHandle(block);
  if (shared.allocation == nullptr) {
    return {0, std::string(ticket_mark)
                   .append(reinterpret_cast<const char*>(&shared.ticket), sizeof(shared.ticket))};
  }
  // Any of PyTorch's allocators opens the driver's bare handle.
  cudaIpcMemHandle_t handle;
  C10_CUDA_CHECK(cudaIpcGetMemHandle(&handle, shared.allocation));
  return {static_cast<std::byte*>(block) - static_cast<std::byte*>(shared.allocation),
          std::string(reinterpret_cast<const char*>(&handle), sizeof(handle))};
}

[[nodiscard]] inline std::shared_ptr<void> open_shared(std::string handle) {
  berth_torch_ticket ticket;
  if (handle.size() != ticket_mark.size() + sizeof(ticket) || !handle.starts_with(ticket_mark))
    return previous->getIpcDevPtr(std::move(handle));
  std::memcpy(&ticket, &handle[ticket_mark.size()], sizeof(ticket));
  void* block = nullptr;
  void* const opened = berth->open_ticket(c10::cuda::current_device(), ticket, &block);
  return {block, [opened](void* /*block*/) { berth->close_ticket(opened); }};
}

}  // namespace berth::cuda_shim
