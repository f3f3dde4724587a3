#include "backends/opencl/opencl.hpp"

#include <algorithm>

#include "backends/opencl/opencl_backend.hpp"
#include "backends/opencl/platforms.hpp"
#include "core/internal/text.hpp"

namespace berth {
namespace {

namespace cl = detail::cl;

void require_given(const void* object, const std::string& what) {
  if (object == nullptr) throw Error(ErrorCode::invalid_argument, "the OpenCL " + what + " is null");
}

std::shared_ptr<cl::Context> context_of(cl_command_queue queue) {
  require_given(queue, "queue");
  const auto query = cl::api().clGetCommandQueueInfo;
  return cl::Context::of(cl::info<cl_context>(query, queue, CL_QUEUE_CONTEXT),
                         cl::info<cl_device_id>(query, queue, CL_QUEUE_DEVICE));
}

std::vector<cl_device_id> devices_of(cl_context context) {
  require_given(context, "context");
  const auto query = cl::api().clGetContextInfo;
  std::vector<cl_device_id> devices(cl::info<cl_uint>(query, context, CL_CONTEXT_NUM_DEVICES));
  cl::check(query(context, CL_CONTEXT_DEVICES, devices.size() * sizeof(void*), devices.data(), nullptr),
            "clGetContextInfo");
  return devices;
}

const cl::OpenClBackend& as_opencl(const Backend& backend) {
  if (const auto* const found = dynamic_cast<const cl::OpenClBackend*>(&backend)) return *found;
  throw Error(ErrorCode::invalid_argument,
              "backend " + detail::quote(backend.traits().kind) + " is not OpenCL");
}

}  // namespace

BackendInfo detail::opencl_backend() {
  return {
      .name = "opencl",
      .summary = "buffers on any OpenCL device; a block is a cl_mem",
      .options = {{.name = "platform",
                   .help =
                       "its number, or a part of its name (unset: the first with a GPU, or else the first)"},
                  {.name = "device",
                   .type = OptionType::count,
                   .help = "its number on the platform (unset: the first GPU, or else the first)"},
                  {.name = "kind",
                   .type = OptionType::choice,
                   .default_value = "device",
                   .help = "pinned buffers are in host memory, and map with no copy",
                   .choices = {"device", "pinned"}}},
      .make =
          [](const Options& options) {
            const std::shared_ptr<cl::Context> context = cl::Context::of(cl::select_device(options));
            return cl::make_buffer_backend(
                context, context->main_queue(),
                options.text("kind") == "pinned" ? opencl::Kind::pinned : opencl::Kind::device);
          },
      .devices = cl::list_devices};
}

namespace opencl {

std::shared_ptr<Backend> make_backend(cl_command_queue queue, Kind kind) {
  return cl::make_buffer_backend(context_of(queue), queue, kind);
}

std::shared_ptr<Backend> make_backend(cl_context context, cl_device_id device, Kind kind) {
  const std::vector<cl_device_id> devices = devices_of(context);
  if (device != nullptr && std::find(devices.begin(), devices.end(), device) == devices.end())
    throw Error(ErrorCode::invalid_argument, "the device is not one of the OpenCL context's");
  const std::shared_ptr<cl::Context> shared =
      cl::Context::of(context, device != nullptr ? device : devices.at(0));
  return cl::make_buffer_backend(shared, shared->main_queue(), kind);
}

std::shared_ptr<Backend> make_backend(cl_command_queue queue, cl_mem buffer, Ownership ownership) {
  require_given(buffer, "buffer");
  std::shared_ptr<Backend> backend = cl::make_region_backend(context_of(queue), queue, buffer);
  if (ownership == Ownership::adopt) cl::Release()(buffer);
  return backend;
}

cl_context context(const Backend& backend) { return as_opencl(backend).context().native(); }
cl_device_id device(const Backend& backend) { return as_opencl(backend).context().device(); }
cl_command_queue queue(const Backend& backend) { return as_opencl(backend).queue({}); }

}  // namespace opencl
}  // namespace berth
