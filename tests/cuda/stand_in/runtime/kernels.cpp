#include "tests/cuda/stand_in/runtime/runtime.hpp"

// Kernels that nvcc compiled. None is loaded, so their registration is ignored.

namespace berth::stand_in {
namespace {

/// What `<<<...>>>` passes to a kernel's stub.
struct Configuration {
  dim3 grid;
  dim3 block;
  std::size_t shared_bytes = 0;
  cudaStream_t stream = nullptr;
};

/// A stack, since a kernel's arguments may launch another.
thread_local std::vector<Configuration> configurations;

constexpr int blocks_per_multiprocessor = 2;

}  // namespace

// NOLINTBEGIN(bugprone-reserved-identifier): nvcc's code calls these.
BERTH_EXPORT void** __cudaRegisterFatBinary(void* /*binary*/) {
  static void* handle = nullptr;
  return &handle;
}
BERTH_EXPORT void __cudaRegisterFatBinaryEnd() {}
BERTH_EXPORT void __cudaUnregisterFatBinary() {}
BERTH_EXPORT void __cudaRegisterFunction() {}
BERTH_EXPORT void __cudaRegisterVar() {}

BERTH_EXPORT unsigned __cudaPushCallConfiguration(dim3 grid, dim3 block, std::size_t shared_bytes,
                                                  cudaStream_t stream) {
  configurations.push_back({grid, block, shared_bytes, stream});
  return 0;
}

BERTH_EXPORT cudaError_t __cudaPopCallConfiguration(dim3* grid, dim3* block, std::size_t* shared_bytes,
                                                    cudaStream_t* stream) {
  const Configuration& last = configurations.back();
  *grid = last.grid;
  *block = last.block;
  *shared_bytes = last.shared_bytes;
  *stream = last.stream;
  configurations.pop_back();
  return cudaSuccess;
}

BERTH_EXPORT cudaError_t __cudaGetKernel(const void** kernel, const void* stub) {
  *kernel = stub;
  return cudaSuccess;
}

BERTH_EXPORT cudaError_t __cudaLaunchKernel(const void* kernel, dim3 grid, dim3 block, void** arguments,
                                            std::size_t shared_bytes, cudaStream_t stream) {
  return cudaLaunchKernel(kernel, grid, block, arguments, shared_bytes, stream);
}
// NOLINTEND(bugprone-reserved-identifier)

BERTH_EXPORT cudaError_t cudaLaunchKernel(const void* /*kernel*/, dim3 /*grid*/, dim3 /*block*/,
                                          void** /*arguments*/, std::size_t /*shared_bytes*/,
                                          cudaStream_t stream) {
  return runtime_call(__func__, Needs::context,
                      [&](Machine& machine) { machine.submit_compiled_kernel(stream); });
}

BERTH_EXPORT cudaError_t cudaLaunchCooperativeKernel(const void* /*kernel*/, dim3 /*grid*/, dim3 /*block*/,
                                                     void** /*arguments*/, std::size_t /*shared_bytes*/,
                                                     cudaStream_t stream) {
  return runtime_call(__func__, Needs::context,
                      [&](Machine& machine) { machine.submit_compiled_kernel(stream); });
}

BERTH_EXPORT cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t* configuration, const void* /*kernel*/,
                                             void** /*arguments*/) {
  return runtime_call(__func__, Needs::context,
                      [&](Machine& machine) { machine.submit_compiled_kernel(configuration->stream); });
}

BERTH_EXPORT cudaError_t cudaFuncSetAttribute(const void* /*kernel*/, cudaFuncAttribute /*attribute*/,
                                              int /*value*/) {
  return runtime_call(__func__, Needs::context, [](Machine& /*machine*/) {});
}

BERTH_EXPORT cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* attributes, const void* /*kernel*/) {
  return runtime_call(__func__, Needs::context, [&](Machine& /*machine*/) {
    *attributes = {};
    attributes->maxThreadsPerBlock = 1024;
    attributes->numRegs = 32;
    attributes->ptxVersion = attributes->binaryVersion = 80;
    attributes->maxDynamicSharedSizeBytes = 48_KiB;
  });
}

BERTH_EXPORT cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks, const void* /*kernel*/,
                                                                       int /*threads*/,
                                                                       std::size_t /*shared_bytes*/) {
  return runtime_call(__func__, Needs::context,
                      [&](Machine& /*machine*/) { *blocks = blocks_per_multiprocessor; });
}

BERTH_EXPORT cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(
    int* blocks, const void* /*kernel*/, int /*threads*/, std::size_t /*shared_bytes*/, unsigned /*flags*/) {
  return runtime_call(__func__, Needs::context,
                      [&](Machine& /*machine*/) { *blocks = blocks_per_multiprocessor; });
}

}  // namespace berth::stand_in
