#include <cstdio>

#include "tests/cuda/stand_in/machine.hpp"

namespace berth::stand_in {

const char* name_of(Result result) {
#define BERTH_NAME(name, value, cudas_name) {value, #cudas_name},
#define BERTH_FATAL_NAME(value, cudas_name) {value, #cudas_name},
  static const auto* const names = new std::map<Result, const char*>{
      {invalid_value, "CUDA_ERROR_INVALID_VALUE"},
      {out_of_memory, "CUDA_ERROR_OUT_OF_MEMORY"},
      {not_ready, "CUDA_ERROR_NOT_READY"},
      {capture_unsupported, "CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED"},
      BERTH_CUDA_TEST_ERRORS(BERTH_NAME) BERTH_CUDA_FATAL_ERRORS(BERTH_FATAL_NAME)};
  return names->contains(result) ? names->at(result) : nullptr;
}

Result cuInit(unsigned flags) {
  return Machine::call(__func__, Needs::nothing, [&](Machine& machine) {
    require(flags == 0, invalid_value, "flags for cuInit");
    machine.is_initialised = true;
  });
}

Result cuDriverGetVersion(int* version) {
  return Machine::call(__func__, Needs::nothing, [&](Machine& /*machine*/) { *version = cuda_version; });
}

Result cuGetErrorName(Result result, const char** name) {
  return Machine::call(__func__, Needs::nothing, [&](Machine& /*machine*/) {
    *name = name_of(result);
    return *name != nullptr ? success : invalid_value;
  });
}

Result cuGetErrorString(Result /*result*/, const char** text) {
  return Machine::call(__func__, Needs::nothing,
                       [&](Machine& /*machine*/) { *text = "said the stand-in driver"; });
}

Result cuDeviceGetCount(int* count) {
  return Machine::call(__func__, Needs::initialisation,
                       [&](Machine& machine) { *count = machine.settings.visible_devices; });
}

Result cuDeviceGet(Device* device, int ordinal) {
  return Machine::call(__func__, Needs::initialisation,
                       [&](Machine& machine) { *device = machine.context_of(ordinal).device; });
}

Result cuDeviceGetName(char* name, int length, Device /*device*/) {
  return Machine::call(__func__, Needs::initialisation, [&](Machine& /*machine*/) {
    static_cast<void>(std::snprintf(name, static_cast<std::size_t>(length), "a stand-in, not a GPU"));
  });
}

Result cuDeviceTotalMem_v2(std::size_t* bytes, Device device) {
  return Machine::call(__func__, Needs::initialisation, [&](Machine& machine) {
    *bytes = machine.memory.on(machine.context_of(device).device).total;
  });
}

Result cuDeviceGetAttribute(int* value, int attribute, Device device) {
  return Machine::call(__func__, Needs::initialisation,
                       [&](Machine& machine) { *value = machine.attribute(device, attribute); });
}

Result cuDeviceCanAccessPeer(int* can, Device device, Device peer) {
  return Machine::call(__func__, Needs::initialisation, [&](Machine& machine) {
    *can = machine.can_be_peers(machine.context_of(device).device, machine.context_of(peer).device) ? 1 : 0;
  });
}

}  // namespace berth::stand_in
