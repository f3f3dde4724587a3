// A shorter way from PyTorch's CUDA tensors to Berth. The pluggable allocator keeps a locked table of all
// blocks, which takes longer than Berth's own work. It is compiled at first use, against the user's PyTorch.

#include <torch/csrc/cuda/CUDAPluggableAllocator.h>

#include "torch_shim.h"

namespace {

namespace pluggable = torch::cuda::CUDAPluggableAllocator;

const berth_torch_cuda_calls* berth_cuda = nullptr;

class CudaShim final : public pluggable::CUDAPluggableAllocator {
 public:
  /// All other calls go to the hooks that `hooked` has.
  explicit CudaShim(CUDAPluggableAllocator& hooked) : CUDAPluggableAllocator(hooked) {}

  c10::DataPtr allocate(std::size_t bytes) override {
    const c10::cuda::CUDAStream stream = c10::cuda::getCurrentCUDAStream();
    void* const handle = stream.stream();
    // PyTorch never destroys a stream of its own. The id of any other is its handle.
    const bool lasts = stream.id() != reinterpret_cast<c10::StreamId>(handle);
    void* const block = berth_cuda->allocate(bytes, stream.device_index(), handle, lasts);
    return {block, block, berth_cuda->deallocate, stream.device()};
  }

  [[nodiscard]] c10::DeleterFnPtr raw_deleter() const override { return berth_cuda->deallocate; }

  /// A plain copy between two devices fails on pages or a pool that the one cannot reach.
  cudaError_t memcpyAsync(void* to, int to_device, const void* from, int from_device, std::size_t bytes,
                          cudaStream_t stream, bool /*are_peers*/) override {
    return to_device == from_device ? cudaMemcpyAsync(to, from, bytes, cudaMemcpyDeviceToDevice, stream)
                                    : cudaMemcpyPeerAsync(to, to_device, from, from_device, bytes, stream);
  }
};

}  // namespace

/// Berth's hooks must be PyTorch's allocator. The shim is never destroyed: tensors point to it.
extern "C" [[gnu::visibility("default")]] void berth_torch_cuda_install(const berth_torch_cuda_calls* calls) {
  berth_cuda = calls;
  auto* const shim =
      new CudaShim(static_cast<pluggable::CUDAPluggableAllocator&>(*pluggable::getCurrentAllocator()));
  shim->init(c10::cuda::device_count());
  c10::cuda::CUDACachingAllocator::allocator.store(shim);
}
