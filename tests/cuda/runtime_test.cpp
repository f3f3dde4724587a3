#include "tests/cuda/cuda_fixture.hpp"
#include "tests/cuda/runtime_kernels.hpp"

// Berth beside the runtime API and compiled kernels. These need a GPU.

namespace berth::testing {
namespace {

class Runtime : public Cuda {
 protected:
  void SetUp() override {
    Cuda::SetUp();
    if (IsSkipped()) return;
    if (stand_in_driver() != nullptr) GTEST_SKIP() << "the stand-in driver cannot run compiled kernels";
    int devices = 0;
    if (cudaGetDeviceCount(&devices) == cudaErrorInsufficientDriver)
      GTEST_SKIP() << "the driver is older than the toolkit";
  }

  static std::vector<int> contents(const Buffer<int>& buffer) {
    const View<const int> view = buffer.view();
    return {view.begin(), view.end()};
  }
};

TEST_F(Runtime, AMoveWaitsForAKernelWhosePinIsDropped) {
  cudaStream_t stream = nullptr;
  ASSERT_EQ(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), cudaSuccess);
  const auto memory = make_allocator(backend, "compacting:capacity=8MiB");
  std::vector<Handle> row = row_of_handles(*memory, 2, 1_MiB);
  Buffer<int> buffer(memory, std::move(row[1]));
  buffer.fill(1, stream);
  ASSERT_EQ(add_slowly(buffer.pin(stream).data(), buffer.size(), 2, stream), cudaSuccess);
  ASSERT_EQ(cudaStreamDestroy(stream), cudaSuccess);
  row.clear();
  EXPECT_EQ(memory->rebalance().moved_blocks, 1U);
  EXPECT_EQ(contents(buffer), std::vector<int>(buffer.size(), 3));
}

TEST_F(Runtime, AKernelUsesEveryKindInPlace) {
  const auto on_device = make_allocator(backend, "caching");
  for (const std::string kind : {"device", "managed", "pinned", "mapped"}) {
    Buffer<int> buffer(make_allocator("cuda:kind=" + kind, "caching"), 1000, {.zeroed = true});
    {
      const View<int> view = buffer.edit(on_device, cudaStreamPerThread);
      EXPECT_FALSE(view.is_copy()) << kind;
      ASSERT_EQ(add_slowly(view.data(), view.size(), 5, cudaStreamPerThread), cudaSuccess);
    }
    EXPECT_EQ(contents(buffer), std::vector<int>(1000, 5)) << kind;
  }
}

TEST_F(Runtime, MemoryFromCudaMallocCanBeAnArena) {
  void* base = nullptr;
  ASSERT_EQ(cudaMalloc(&base, 1_MiB), cudaSuccess);
  const auto free = [](void* pointer) { EXPECT_EQ(cudaFree(pointer), cudaSuccess); };
  Buffer<int> buffer(make_allocator(cuda::make_backend({base, 1_MiB, free}), "compacting"), 1000);
  ASSERT_EQ(cudaMemsetAsync(buffer.pin().get(), 0xff, buffer.size_bytes()), cudaSuccess);
  EXPECT_EQ(contents(buffer), std::vector<int>(1000, -1));
}

}  // namespace
}  // namespace berth::testing
