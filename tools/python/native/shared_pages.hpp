#pragma once

#include "tools/python/native/cuda_allocators.hpp"
#include "tools/python/native/page_socket.hpp"

// Shares the pages under a CUDA block with other processes of the same user. A thread answers each of them.
// Pages are exported only when a reader asks, so no descriptor stays open for a block.

namespace berth::python {

struct SharedBlock {
  void* allocation = nullptr;  ///< The driver's, if the block is on no pages. There is then no ticket.
  PageTicket ticket{};
};

/// None for memory from elsewhere. `allocators` must last for good.
[[nodiscard]] std::optional<SharedBlock> share(CudaAllocators& allocators, const void* block);

}  // namespace berth::python
