#include "backends/cuda/driver.hpp"

#include <algorithm>

#include "core/internal/text.hpp"

namespace berth::detail::cu {
namespace {

Error error_for(const Driver& cuda, ErrorCode code, Result result, const std::string& context) {
  const char* name = nullptr;
  const char* text = nullptr;
  if (cuda.error_name(result, &name) != success) name = "an error with no name";
  if (cuda.error_text(result, &text) != success) text = "the driver does not explain it";
  return {
      code, context + " failed with " + name + " (" + std::to_string(result) + "): " + text, {result, name}};
}

}  // namespace

Driver::Driver()
    : library("libcuda.so.1", "CUDA needs an NVIDIA GPU, and its driver for CUDA 12.0 or later.") {
#define BERTH_BIND(name, symbol, ...) library.bind(name, #symbol);
  BERTH_CUDA_FUNCTIONS(BERTH_BIND)
#undef BERTH_BIND
  if (const Result result = init(0); result != success)
    throw error_for(*this, ErrorCode::unavailable, result, "the CUDA driver is installed, but cuInit");
}

const Driver& driver() {
  // Never destroyed, so that it can be used from any static destructor.
  static const Driver* const instance = new Driver;
  instance->library.require_not_forked();
  return *instance;
}

bool is_fatal(Result result) noexcept {
#define BERTH_VALUE(value, name) value,
  constexpr std::array fatal{BERTH_CUDA_FATAL_ERRORS(BERTH_VALUE)};
#undef BERTH_VALUE
  return std::find(fatal.begin(), fatal.end(), result) != fatal.end();
}

void check(Result result, const char* call) {
  if (result == success) return;
  if (result == out_of_memory)
    throw OutOfMemory(std::string("out of memory in the CUDA driver: ") + call +
                      " failed with CUDA_ERROR_OUT_OF_MEMORY (2)");
  ErrorCode code = is_fatal(result) ? ErrorCode::device_lost : ErrorCode::backend_failure;
  if (result >= capture_unsupported && result <= last_capture_error) code = ErrorCode::capture_unsupported;
  throw error_for(driver(), code, result, call);
}

bool had_memory(Result result, const char* call) {
  if (result != out_of_memory) check(result, call);
  return result == success;
}

int count_devices() {
  int count = 0;
  check(driver().device_count(&count), "cuDeviceGetCount");
  return count;
}

Device find_device(std::uint64_t ordinal) {
  const int count = count_devices();
  if (ordinal >= static_cast<std::uint64_t>(count)) {
    throw Error(ErrorCode::unavailable, "there is no CUDA device " + std::to_string(ordinal) +
                                            ": the driver shows " + std::to_string(count) +
                                            ", numbered from 0");
  }
  Device device = 0;
  check(driver().device_at(&device, static_cast<int>(ordinal)), "cuDeviceGet");
  return device;
}

std::vector<DeviceInfo> list_devices() {
  std::vector<DeviceInfo> devices;
  for (int ordinal = 0, count = count_devices(); ordinal < count; ++ordinal) {
    const Device device = find_device(static_cast<std::uint64_t>(ordinal));
    std::array<char, 256> name{};
    std::size_t bytes = 0;
    check(driver().device_name(name.data(), name.size() - 1, device), "cuDeviceGetName");
    check(driver().device_bytes(&bytes, device), "cuDeviceTotalMem");
    devices.push_back(
        {"cuda:" + std::to_string(ordinal), printable(name.data()) + ", " + format_size(bytes)});
  }
  return devices;
}

}  // namespace berth::detail::cu
