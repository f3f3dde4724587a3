#include <elf.h>

#include "tests/cuda/stand_in/runtime/runtime.hpp"

// What Triton and Inductor need of the driver to load and launch the kernels that they compile. <cuda.h>
// would clash with the stand-in's own declarations.

namespace berth::stand_in {
namespace {

/// The start of `CUlaunchConfig`.
struct Launch {
  dim3 grid;
  dim3 block;
  unsigned shared_bytes;
  CUstream_st* stream;
};

/// Of `CUfunction_attribute`.
constexpr int most_threads_attribute = 0;
constexpr int registers_attribute = 4;

}  // namespace

/// The file is taken to hold compiled code.
BERTH_EXPORT Result cuModuleLoad(CUmod_st** module, const char* /*path*/) {
  return Machine::call(__func__, Needs::context,
                       [&](Machine& /*machine*/) { return cuModuleLoadData(module, ELFMAG); });
}

BERTH_EXPORT Result cuLaunchKernelEx(const Launch* launch, CUfunc_st* kernel, void** parameters,
                                     void** extra) {
  return Machine::call(__func__, Needs::context, [&](Machine& /*machine*/) {
    return cuLaunchKernel(kernel, launch->grid.x, launch->grid.y, launch->grid.z, launch->block.x,
                          launch->block.y, launch->block.z, launch->shared_bytes, launch->stream, parameters,
                          extra);
  });
}

BERTH_EXPORT Result cuFuncGetAttribute(int* value, int attribute, CUfunc_st* kernel) {
  return Machine::call(__func__, Needs::context, [&](Machine& /*machine*/) {
    cudaFuncAttributes all{};
    forward(cudaFuncGetAttributes(&all, kernel));
    *value = attribute == most_threads_attribute ? all.maxThreadsPerBlock
             : attribute == registers_attribute  ? all.numRegs
                                                 : 0;
  });
}

BERTH_EXPORT Result cuFuncSetAttribute() { return success; }
BERTH_EXPORT Result cuFuncSetCacheConfig() { return success; }

// Triton's module does not load without these. It calls them for kernels that print, and on newer devices.
BERTH_EXPORT Result cuCtxGetLimit() { return missing_driver_function(); }
BERTH_EXPORT Result cuCtxSetLimit() { return missing_driver_function(); }
BERTH_EXPORT Result cuTensorMapEncodeTiled() { return missing_driver_function(); }

}  // namespace berth::stand_in
