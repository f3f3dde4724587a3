#include "backends/opencl/context.hpp"

#include <array>

#include "backends/support/weak_cache.hpp"

namespace berth::detail::cl {

std::shared_ptr<Context> Context::of(cl_device_id device) {
  return weakly_cached<Context>(device, [&] {
    const auto* const platform = info<cl_platform_id>(api().clGetDeviceInfo, device, CL_DEVICE_PLATFORM);
    const std::array<cl_context_properties, 3> properties{
        CL_CONTEXT_PLATFORM, reinterpret_cast<cl_context_properties>(platform), 0};
    const Owned<cl_context> context =
        create("clCreateContext", api().clCreateContext, properties.data(), 1U, &device, nullptr, nullptr);
    return of(context.get(), device);
  });
}

std::shared_ptr<Context> Context::of(cl_context context, cl_device_id device) {
  return weakly_cached<Context>(std::pair(context, device),
                                [&] { return std::make_shared<Context>(context, device); });
}

Context::Context(cl_context context, cl_device_id device)
    : context_(retain(context)),
      device_(device),
      main_queue_(make_queue()),
      side_queue_(make_queue()),
      queues_(context, device),
      converter_(context, device),
      free_bytes_(device_info<cl_ulong>(CL_DEVICE_GLOBAL_MEM_SIZE)) {}

Owned<cl_command_queue> Context::make_queue() const {
  return create("clCreateCommandQueue", api().clCreateCommandQueue, native(), device_,
                cl_command_queue_properties{0});
}

bool Context::take_bytes(std::size_t bytes) noexcept {
  std::size_t left = free_bytes_.load();
  do {
    if (left < bytes) return false;
  } while (!free_bytes_.compare_exchange_weak(left, left - bytes));
  return true;
}

}  // namespace berth::detail::cl
