#pragma once

#include <mutex>
#include <unordered_map>

#include "sides.hpp"

namespace berth::cuda_shim {

/// The previous allocator's blocks that bear the shim's deleter. Its own way to free one depends on whether
/// it was caching when it made the block. Thread-safe.
class PreviousBlocks {
 public:
  PreviousBlocks() {
    const bool caches = previous->isEnabled();
    if (!caches) previous->enable(true);
    free_cached_ = previous->raw_deleter();
    if (!caches) previous->enable(false);
  }

  [[nodiscard]] void* allocate(std::size_t bytes, cudaStream_t stream) {
    if (previous->isEnabled()) return previous->raw_alloc_with_stream(bytes, stream);
    c10::DataPtr block = previous->allocate(bytes);
    void* const address = block.get();
    const std::lock_guard guard(mutex_);
    uncached_.emplace(address, std::move(block));
    return address;
  }

  [[gnu::noinline]] void free(void* block) {
    std::unique_lock lock(mutex_);
    const auto uncached = uncached_.extract(block);
    lock.unlock();
    if (!uncached && block != nullptr) free_cached_(block);
  }

  void record_stream(const c10::DataPtr& block, c10::cuda::CUDAStream stream) {
    {
      const std::lock_guard guard(mutex_);
      if (uncached_.contains(block.get())) return;  // Its free waits for the device.
    }
    // It passes over a block that has another deleter than its own.
    previous->recordStream({block.get(), nullptr, free_cached_, block.device()}, stream);
  }

 private:
  c10::DeleterFnPtr free_cached_;
  std::mutex mutex_;
  std::unordered_map<void*, c10::DataPtr> uncached_;
};

}  // namespace berth::cuda_shim
