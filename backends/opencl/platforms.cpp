#include "backends/opencl/platforms.hpp"

#include <CL/cl_ext.h>

#include <algorithm>
#include <mutex>

#include "core/internal/text.hpp"

namespace berth::detail::cl {
namespace {

struct Platform {
  std::string number;
  std::string name;
  std::vector<cl_device_id> devices;
};

std::vector<cl_device_id> devices_of(cl_platform_id platform) {
  // One broken driver must not hide the others, so a failure counts as having no device.
  cl_uint count = 0;
  if (api().clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, 0, nullptr, &count) != CL_SUCCESS) return {};
  std::vector<cl_device_id> devices(count);
  if (api().clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, count, devices.data(), nullptr) != CL_SUCCESS)
    return {};
  return devices;
}

/// Those that have a device; never none.
std::vector<Platform> find_platforms() {
  // PoCL, for one, tells a second thread that it has no device while the first is still finding them.
  static auto* const discovery = new std::mutex;
  const Api& cl = api();
  const std::lock_guard guard(*discovery);
  cl_uint count = 0;
  const cl_int status = cl.clGetPlatformIDs(0, nullptr, &count);
  if (status != CL_SUCCESS || count == 0) {
    throw Error(
        ErrorCode::unavailable,
        "the OpenCL loader found no driver. Install the device's own, or pocl-opencl-icd to run on the CPU.",
        describe(status != CL_SUCCESS ? status : CL_PLATFORM_NOT_FOUND_KHR));
  }
  std::vector<cl_platform_id> ids(count);
  check(cl.clGetPlatformIDs(count, ids.data(), nullptr), "clGetPlatformIDs");
  std::vector<Platform> platforms;
  for (std::size_t i = 0; i < ids.size(); ++i) {
    std::vector<cl_device_id> devices = devices_of(ids[i]);
    if (!devices.empty())
      platforms.push_back({std::to_string(i),
                           info<std::string>(cl.clGetPlatformInfo, ids[i], CL_PLATFORM_NAME),
                           std::move(devices)});
  }
  if (platforms.empty())
    throw Error(ErrorCode::unavailable, "no OpenCL driver here has a device", describe(CL_DEVICE_NOT_FOUND));
  return platforms;
}

bool is_gpu(cl_device_id device) {
  return (info<cl_device_type>(api().clGetDeviceInfo, device, CL_DEVICE_TYPE) & CL_DEVICE_TYPE_GPU) != 0;
}

bool has_gpu(const Platform& platform) {
  return std::any_of(platform.devices.begin(), platform.devices.end(), is_gpu);
}

const Platform& select_platform(const std::vector<Platform>& platforms, const Options& options) {
  if (!options.has("platform")) {
    const auto with_gpu = std::find_if(platforms.begin(), platforms.end(), has_gpu);
    return with_gpu != platforms.end() ? *with_gpu : platforms.front();
  }
  const std::string wanted = lower_case(options.text("platform"));
  const bool is_number = wanted.find_first_not_of("0123456789") == std::string::npos;
  std::vector<std::string> known;
  for (const Platform& platform : platforms) {
    if (is_number ? platform.number == wanted : lower_case(platform.name).find(wanted) != std::string::npos)
      return platform;
    known.push_back(platform.number + " (" + printable(platform.name) + ")");
  }
  throw Error(ErrorCode::unavailable, "there is no OpenCL platform " + quote(options.text("platform")) +
                                          " with a device. There are: " + join(known) + ".");
}

}  // namespace

cl_device_id select_device(const Options& options) {
  const std::vector<Platform> platforms = find_platforms();
  const Platform& platform = select_platform(platforms, options);
  if (!options.has("device")) {
    const auto gpu = std::find_if(platform.devices.begin(), platform.devices.end(), is_gpu);
    return gpu != platform.devices.end() ? *gpu : platform.devices.front();
  }
  const std::uint64_t number = options.count("device");
  if (number < platform.devices.size()) return platform.devices[number];
  throw Error(ErrorCode::unavailable, "there is no OpenCL device " + std::to_string(number) + ": platform " +
                                          quote(platform.name) + " has " +
                                          std::to_string(platform.devices.size()) + ", numbered from 0");
}

int number_of(cl_device_id device) {
  const std::vector<cl_device_id> devices =
      devices_of(info<cl_platform_id>(api().clGetDeviceInfo, device, CL_DEVICE_PLATFORM));
  const auto found = std::find(devices.begin(), devices.end(), device);
  return found != devices.end() ? static_cast<int>(found - devices.begin()) : -1;
}

std::vector<DeviceInfo> list_devices() {
  std::vector<DeviceInfo> devices;
  for (const Platform& platform : find_platforms()) {
    for (std::size_t i = 0; i < platform.devices.size(); ++i) {
      const auto name = info<std::string>(api().clGetDeviceInfo, platform.devices[i], CL_DEVICE_NAME);
      const auto bytes =
          info<cl_ulong>(api().clGetDeviceInfo, platform.devices[i], CL_DEVICE_GLOBAL_MEM_SIZE);
      devices.push_back({"opencl:platform=" + platform.number + ",device=" + std::to_string(i),
                         printable(name + ", " + format_size(bytes) + ", on " + platform.name)});
    }
  }
  return devices;
}

}  // namespace berth::detail::cl
