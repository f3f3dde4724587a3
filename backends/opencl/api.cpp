#include "backends/opencl/api.hpp"

#include <CL/cl_ext.h>

namespace berth::detail::cl {
namespace {

const Api& loaded_api() {
  // Never destroyed, so that it can be used from any static destructor.
  static const Api* const instance = new Api;
  return *instance;
}

template <class Object>
void release(cl_int (*Api::*function)(Object), Object object) noexcept {
  const Api& cl = loaded_api();
  if (!cl.library.is_forked()) (cl.*function)(object);
}

}  // namespace

Api::Api()
    : library("libOpenCL.so.1",
              "Install an ICD loader for OpenCL 1.2 or later, such as ocl-icd-libopencl1, and a driver.") {
#define BERTH_BIND(name) library.bind(name, #name);
  BERTH_OPENCL_FUNCTIONS(BERTH_BIND)
#undef BERTH_BIND
}

const Api& api() {
  const Api& cl = loaded_api();
  cl.library.require_not_forked();
  return cl;
}

DriverStatus describe(cl_int status) noexcept {
  // Those that the functions above can give.
  // clang-format off
#define BERTH_NAME(name) case name: return {status, #name};
  switch (status) {
    BERTH_NAME(CL_DEVICE_NOT_FOUND) BERTH_NAME(CL_DEVICE_NOT_AVAILABLE)
    BERTH_NAME(CL_COMPILER_NOT_AVAILABLE) BERTH_NAME(CL_MEM_OBJECT_ALLOCATION_FAILURE)
    BERTH_NAME(CL_OUT_OF_RESOURCES) BERTH_NAME(CL_OUT_OF_HOST_MEMORY)
    BERTH_NAME(CL_MEM_COPY_OVERLAP) BERTH_NAME(CL_BUILD_PROGRAM_FAILURE)
    BERTH_NAME(CL_MAP_FAILURE) BERTH_NAME(CL_MISALIGNED_SUB_BUFFER_OFFSET)
    BERTH_NAME(CL_EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST) BERTH_NAME(CL_INVALID_VALUE)
    BERTH_NAME(CL_INVALID_DEVICE_TYPE) BERTH_NAME(CL_INVALID_PLATFORM)
    BERTH_NAME(CL_INVALID_DEVICE) BERTH_NAME(CL_INVALID_CONTEXT)
    BERTH_NAME(CL_INVALID_QUEUE_PROPERTIES) BERTH_NAME(CL_INVALID_COMMAND_QUEUE)
    BERTH_NAME(CL_INVALID_HOST_PTR) BERTH_NAME(CL_INVALID_MEM_OBJECT)
    BERTH_NAME(CL_INVALID_PROGRAM) BERTH_NAME(CL_INVALID_PROGRAM_EXECUTABLE)
    BERTH_NAME(CL_INVALID_KERNEL_NAME) BERTH_NAME(CL_INVALID_KERNEL)
    BERTH_NAME(CL_INVALID_ARG_VALUE) BERTH_NAME(CL_INVALID_ARG_SIZE)
    BERTH_NAME(CL_INVALID_KERNEL_ARGS) BERTH_NAME(CL_INVALID_WORK_GROUP_SIZE)
    BERTH_NAME(CL_INVALID_WORK_ITEM_SIZE) BERTH_NAME(CL_INVALID_EVENT_WAIT_LIST)
    BERTH_NAME(CL_INVALID_EVENT) BERTH_NAME(CL_INVALID_OPERATION)
    BERTH_NAME(CL_INVALID_BUFFER_SIZE) BERTH_NAME(CL_INVALID_GLOBAL_WORK_SIZE)
    BERTH_NAME(CL_INVALID_PROPERTY) BERTH_NAME(CL_PLATFORM_NOT_FOUND_KHR)
    default: return {status, "an error of the driver's own"};
  }
#undef BERTH_NAME
  // clang-format on
}

std::string failure_text(cl_int status, const char* call) {
  return std::string(call) + " failed with " + std::string(describe(status).name) + " (" +
         std::to_string(status) + ")";
}

void check(cl_int status, const char* call) {
  if (status == CL_SUCCESS) return;
  const std::string message = failure_text(status, call);
  if (status == CL_MEM_OBJECT_ALLOCATION_FAILURE || status == CL_OUT_OF_RESOURCES ||
      status == CL_OUT_OF_HOST_MEMORY || status == CL_INVALID_BUFFER_SIZE)
    throw OutOfMemory("out of memory in the OpenCL driver: " + message);
  const bool is_lost =
      status == CL_DEVICE_NOT_AVAILABLE || status == CL_EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST;
  throw Error(is_lost ? ErrorCode::device_lost : ErrorCode::backend_failure, "OpenCL: " + message,
              describe(status));
}

void check_wait(cl_int status, const char* call) {
  // NVIDIA's driver reports a kernel's fault in either way. The queue was checked when it was first seen.
  if (status == CL_OUT_OF_RESOURCES || status == CL_INVALID_COMMAND_QUEUE) {
    throw Error(ErrorCode::device_lost,
                "OpenCL: " + failure_text(status, call) + "; a kernel may have faulted", describe(status));
  }
  check(status, call);
}

void Release::operator()(cl_command_queue queue) const noexcept {
  release(&Api::clReleaseCommandQueue, queue);
}
void Release::operator()(cl_context context) const noexcept { release(&Api::clReleaseContext, context); }
void Release::operator()(cl_event event) const noexcept { release(&Api::clReleaseEvent, event); }
void Release::operator()(cl_kernel kernel) const noexcept { release(&Api::clReleaseKernel, kernel); }
void Release::operator()(cl_mem buffer) const noexcept { release(&Api::clReleaseMemObject, buffer); }
void Release::operator()(cl_program program) const noexcept { release(&Api::clReleaseProgram, program); }

Owned<cl_command_queue> retain(cl_command_queue queue) {
  check(api().clRetainCommandQueue(queue), "clRetainCommandQueue");
  return Owned<cl_command_queue>(queue);
}

Owned<cl_context> retain(cl_context context) {
  check(api().clRetainContext(context), "clRetainContext");
  return Owned<cl_context>(context);
}

Owned<cl_mem> retain(cl_mem buffer) {
  check(api().clRetainMemObject(buffer), "clRetainMemObject");
  return Owned<cl_mem>(buffer);
}

}  // namespace berth::detail::cl
