#include "tests/cuda/runtime_kernels.hpp"

namespace berth::testing {
namespace {

__global__ void add_slowly_kernel(int* values, std::size_t count, int amount) {
  constexpr long long idle_cycles = 30'000'000;
  for (const long long start = clock64(); clock64() - start < idle_cycles;) {
  }
  for (std::size_t i = threadIdx.x; i < count; i += blockDim.x) values[i] += amount;
}

}  // namespace

cudaError_t add_slowly(int* values, std::size_t count, int amount, cudaStream_t stream) {
  add_slowly_kernel<<<1, 256, 0, stream>>>(values, count, amount);
  return cudaGetLastError();
}

}  // namespace berth::testing
