#include "tests/cuda/stand_in/runtime/runtime.hpp"

#include <dlfcn.h>

#include <utility>

namespace berth::stand_in {

Result missing_driver_function() {
  return Machine::call("an entry point", Needs::nothing, [](Machine& /*machine*/) {
    require(false, not_supported, "a function of the driver that the stand-in lacks");
  });
}

PrimaryContext& runtime_context(Machine& machine, Device device) {
  PrimaryContext& context = machine.context_of(device);
  if (!std::exchange(context.is_retained_by_runtime, true)) ++context.references;
  machine.activate(context);
  return context;
}

Device runtime_device() {
  const std::vector<PrimaryContext*>& stack = Machine::this_thread().contexts;
  return stack.empty() ? 0 : stack.back()->device;
}

void bind_context(Machine& machine) {
  PrimaryContext& context = runtime_context(machine, runtime_device());
  std::vector<PrimaryContext*>& stack = Machine::this_thread().contexts;
  if (stack.empty()) stack.push_back(&context);
}

cudaError_t& last_error() {
  static thread_local cudaError_t error = cudaSuccess;
  return error;
}

void* find_own_function(const char* name) {
  static void* const self = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
  return dlsym(self, name);
}

/// PyTorch asks to hear the driver's log, and the stand-in keeps none.
BERTH_EXPORT Result cuLogsRegisterCallback(void* /*callback*/, void* /*argument*/, void** handle) {
  if (handle != nullptr) *handle = nullptr;
  return success;
}

BERTH_EXPORT Result cuLogsUnregisterCallback() { return success; }

/// NVIDIA's libraries call this without looking whether it exists. The stand-in has no private interfaces.
BERTH_EXPORT Result cuGetExportTable(const void** table) {
  *table = nullptr;
  return not_supported;
}

BERTH_EXPORT cudaError_t cudaGetLastError() { return std::exchange(last_error(), cudaSuccess); }

BERTH_EXPORT cudaError_t cudaPeekAtLastError() { return last_error(); }

BERTH_EXPORT const char* cudaGetErrorName(cudaError_t error) {
  const char* name = name_of(error);
  return name != nullptr ? name : "an error that the stand-in cannot name";
}

BERTH_EXPORT const char* cudaGetErrorString(cudaError_t error) {
  return error == cudaErrorMemoryAllocation ? "out of memory" : cudaGetErrorName(error);
}

BERTH_EXPORT cudaError_t cudaDriverGetVersion(int* version) {
  return runtime_call(__func__, Needs::nothing,
                      [&](Machine& /*machine*/) { return cuDriverGetVersion(version); });
}

BERTH_EXPORT cudaError_t cudaRuntimeGetVersion(int* version) {
  return runtime_call(__func__, Needs::nothing, [&](Machine& /*machine*/) { *version = CUDART_VERSION; });
}

BERTH_EXPORT cudaError_t cudaGetDriverEntryPointByVersion(const char* name, void** function,
                                                          unsigned /*version*/, unsigned long long /*flags*/,
                                                          cudaDriverEntryPointQueryResult* status) {
  // Outside the lock, since a library's constructor may call the driver while it holds the loader's.
  void* found = find_own_function((std::string(name) + "_v2").c_str());
  if (found == nullptr) found = find_own_function(name);
  return runtime_call(__func__, Needs::nothing, [&](Machine& /*machine*/) {
    *function = found != nullptr ? found : reinterpret_cast<void*>(missing_driver_function);
    if (status != nullptr) *status = cudaDriverEntryPointSuccess;
  });
}

}  // namespace berth::stand_in
