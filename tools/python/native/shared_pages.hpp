#pragma once

#include <array>
#include <cstdint>
#include <memory>

#include "tools/python/native/cuda_allocators.hpp"

// Shares the pages under a CUDA block with other processes of the same user.
//
// Pages pass as file descriptors, and so through a socket, which a thread of the owner answers. They are
// exported only when a reader asks, so the owner holds one descriptor however many blocks it shares.

namespace berth::python {

/// All that a reader needs to ask for a block's pages.
struct PageTicket {
  std::array<char, 32> socket_name{};
  Address block = 0;
  std::size_t bytes = 0;  ///< Of all the pieces that the block touches.
};

struct SharedBlock {
  std::ptrdiff_t offset = 0;   ///< From the start of what the reader maps.
  void* allocation = nullptr;  ///< The driver's, if the block is on no pages. There is then no ticket.
  PageTicket ticket{};
};

/// None for memory from elsewhere. `allocators` must last for good.
[[nodiscard]] std::optional<SharedBlock> share(CudaAllocators& allocators, const void* block);

/// Another process's pages, mapped in this one.
class ImportedPages {
 public:
  ImportedPages(int device, const PageTicket& ticket);
  ImportedPages(const ImportedPages&) = delete;
  ImportedPages& operator=(const ImportedPages&) = delete;
  /// It waits for the device.
  ~ImportedPages();

  [[nodiscard]] void* base() const noexcept { return range_->base(); }

 private:
  std::shared_ptr<Backend> backend_;
  std::unique_ptr<PagedRange> range_;
};

}  // namespace berth::python
