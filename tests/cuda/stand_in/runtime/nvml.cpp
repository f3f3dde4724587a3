#include "tests/cuda/stand_in/runtime/runtime.hpp"

// What PyTorch asks of `libnvidia-ml.so.1`. No wheel has its header.

namespace berth::stand_in {
namespace {

constexpr int nvml_not_supported = 3;

/// The start of `nvmlGpuFabricInfoV_t`.
struct FabricInfo {
  unsigned version;
  std::array<unsigned char, 16> cluster;
  int status;
  unsigned clique;
  unsigned char state;  ///< 0 says that the device is in no fabric.
};

}  // namespace

BERTH_EXPORT int nvmlInit() { return 0; }
BERTH_EXPORT int nvmlInit_v2() { return 0; }

BERTH_EXPORT int nvmlSystemGetCudaDriverVersion_v2(int* version) { return cuDriverGetVersion(version); }

BERTH_EXPORT int nvmlDeviceGetCount_v2(unsigned* count) {
  const std::lock_guard guard(Machine::instance().mutex);
  *count = static_cast<unsigned>(Machine::instance().settings.visible_devices);
  return 0;
}

/// The devices give the same answers, so they share a handle.
BERTH_EXPORT int nvmlDeviceGetHandleByPciBusId_v2(const char* /*bus*/, const void** device) {
  *device = &device_count;
  return 0;
}

BERTH_EXPORT int nvmlDeviceGetComputeRunningProcesses(const void* /*device*/, unsigned* count) {
  *count = 0;
  return 0;
}

BERTH_EXPORT int nvmlDeviceGetGpuFabricInfoV(const void* /*device*/, FabricInfo* info) {
  info->state = 0;
  return 0;
}

BERTH_EXPORT int nvmlDeviceGetNvLinkRemoteDeviceType() { return nvml_not_supported; }
BERTH_EXPORT int nvmlDeviceGetNvLinkRemotePciInfo_v2() { return nvml_not_supported; }

}  // namespace berth::stand_in
