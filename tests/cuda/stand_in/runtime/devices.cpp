#include <algorithm>
#include <optional>

#include "tests/cuda/stand_in/runtime/runtime.hpp"

namespace berth::stand_in {
namespace {

/// Those of an A100, from which libraries choose their kernels and workspaces.
cudaDeviceProp properties_of(Machine& machine, Device device) {
  cudaDeviceProp properties{};
  forward(cuDeviceGetName(properties.name, sizeof(properties.name), device));
  forward(cuDeviceTotalMem_v2(&properties.totalGlobalMem, device));
  properties.uuid.bytes[0] = static_cast<char>(device + 1);
  properties.pciBusID = device;
  properties.major = 8;
  properties.multiProcessorCount = 108;
  properties.warpSize = 32;
  properties.maxThreadsPerBlock = 1024;
  properties.maxThreadsPerMultiProcessor = 2048;
  properties.maxBlocksPerMultiProcessor = 32;
  std::copy_n(std::array{1024, 1024, 64}.begin(), 3, properties.maxThreadsDim);
  std::copy_n(std::array{INT32_MAX, 65535, 65535}.begin(), 3, properties.maxGridSize);
  properties.regsPerBlock = properties.regsPerMultiprocessor = 65536;
  properties.sharedMemPerBlock = 48_KiB;
  properties.sharedMemPerBlockOptin = 163_KiB;
  properties.sharedMemPerMultiprocessor = 164_KiB;
  properties.l2CacheSize = 40_MiB;
  properties.memoryBusWidth = 5120;
  properties.canMapHostMemory = properties.cooperativeLaunch = 1;
  properties.unifiedAddressing = machine.attribute(device, has_unified_addresses);
  properties.managedMemory = machine.attribute(device, has_managed_memory);
  properties.concurrentManagedAccess = machine.attribute(device, can_prefetch);
  properties.memoryPoolsSupported = machine.attribute(device, has_pools);
  return properties;
}

std::optional<int> hardware_attribute(Machine& machine, Device device, int attribute) {
  const cudaDeviceProp properties = properties_of(machine, device);
  const std::map<int, int> attributes{
      {cudaDevAttrComputeCapabilityMajor, properties.major},
      {cudaDevAttrComputeCapabilityMinor, properties.minor},
      {cudaDevAttrMultiProcessorCount, properties.multiProcessorCount},
      {cudaDevAttrWarpSize, properties.warpSize},
      {cudaDevAttrMaxThreadsPerBlock, properties.maxThreadsPerBlock},
      {cudaDevAttrMaxThreadsPerMultiProcessor, properties.maxThreadsPerMultiProcessor},
      {cudaDevAttrMaxRegistersPerBlock, properties.regsPerBlock},
      {cudaDevAttrMaxGridDimX, properties.maxGridSize[0]},
      {cudaDevAttrMaxGridDimY, properties.maxGridSize[1]},
      {cudaDevAttrMaxGridDimZ, properties.maxGridSize[2]},
      {cudaDevAttrMaxSharedMemoryPerBlock, properties.sharedMemPerBlock},
      {cudaDevAttrMaxSharedMemoryPerBlockOptin, properties.sharedMemPerBlockOptin},
      {cudaDevAttrMaxSharedMemoryPerMultiprocessor, properties.sharedMemPerMultiprocessor},
      {cudaDevAttrL2CacheSize, properties.l2CacheSize},
      {cudaDevAttrGlobalMemoryBusWidth, properties.memoryBusWidth},
      {cudaDevAttrCooperativeLaunch, properties.cooperativeLaunch},
      {cudaDevAttrPageableMemoryAccess, properties.pageableMemoryAccess},
      {cudaDevAttrClockRate, 1'410'000},
      {cudaDevAttrMemoryClockRate, 1'593'000}};
  const auto found = attributes.find(attribute);
  return found != attributes.end() ? std::optional(found->second) : std::nullopt;
}

[[gnu::constructor]] void describe_hardware_to_driver() { Machine::describe_hardware = hardware_attribute; }

}  // namespace

BERTH_EXPORT cudaError_t cudaGetDeviceCount(int* count) {
  return runtime_call(__func__, Needs::nothing,
                      [&](Machine& /*machine*/) { return cuDeviceGetCount(count); });
}

BERTH_EXPORT cudaError_t cudaGetDevice(int* device) {
  return runtime_call(__func__, Needs::nothing, [&](Machine& /*machine*/) { *device = runtime_device(); });
}

BERTH_EXPORT cudaError_t cudaSetDevice(int device) {
  return runtime_call(__func__, Needs::nothing, [&](Machine& machine) {
    return cuCtxSetCurrent(handle_of(runtime_context(machine, device)));
  });
}

BERTH_EXPORT cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int device) {
  return runtime_call(__func__, Needs::nothing,
                      [&](Machine& machine) { *properties = properties_of(machine, device); });
}

BERTH_EXPORT cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int device) {
  return runtime_call(__func__, Needs::nothing,
                      [&](Machine& /*machine*/) { return cuDeviceGetAttribute(value, attribute, device); });
}

BERTH_EXPORT cudaError_t cudaDeviceGetStreamPriorityRange(int* least, int* greatest) {
  return runtime_call(__func__, Needs::context, [&](Machine& /*machine*/) {
    if (least != nullptr) *least = 0;
    if (greatest != nullptr) *greatest = -5;
  });
}

BERTH_EXPORT cudaError_t cudaDeviceSynchronize() {
  return runtime_call(__func__, Needs::context, [&](Machine& /*machine*/) { return cuCtxSynchronize(); });
}

BERTH_EXPORT cudaError_t cudaDeviceReset() {
  return runtime_call(__func__, Needs::nothing,
                      [&](Machine& /*machine*/) { return cuDevicePrimaryCtxReset_v2(runtime_device()); });
}

BERTH_EXPORT cudaError_t cudaDeviceCanAccessPeer(int* can, int device, int peer) {
  return runtime_call(__func__, Needs::nothing,
                      [&](Machine& /*machine*/) { return cuDeviceCanAccessPeer(can, device, peer); });
}

BERTH_EXPORT cudaError_t cudaDeviceEnablePeerAccess(int peer, unsigned flags) {
  return runtime_call(__func__, Needs::context, [&](Machine& machine) {
    return cuCtxEnablePeerAccess(handle_of(runtime_context(machine, peer)), flags);
  });
}

}  // namespace berth::stand_in
