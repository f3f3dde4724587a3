#pragma once

#include <CL/cl.h>

#include <memory>
#include <string>
#include <type_traits>

#include <berth/error.hpp>

#include "backends/support/driver_library.hpp"

// OpenCL 1.2 through the ICD loader: its functions, its errors, and owners for its objects.

// clang-format off
#define BERTH_OPENCL_FUNCTIONS(X) \
  X(clBuildProgram) X(clCreateBuffer) X(clCreateCommandQueue) \
  X(clCreateContext) X(clCreateKernel) X(clCreateProgramWithSource) \
  X(clCreateSubBuffer) X(clEnqueueBarrierWithWaitList) X(clEnqueueCopyBuffer) \
  X(clEnqueueFillBuffer) X(clEnqueueMapBuffer) X(clEnqueueMarkerWithWaitList) \
  X(clEnqueueNDRangeKernel) X(clEnqueueReadBuffer) X(clEnqueueUnmapMemObject) \
  X(clEnqueueWriteBuffer) X(clFinish) X(clFlush) \
  X(clGetCommandQueueInfo) X(clGetContextInfo) X(clGetDeviceIDs) \
  X(clGetDeviceInfo) X(clGetEventInfo) X(clGetKernelWorkGroupInfo) \
  X(clGetMemObjectInfo) X(clGetPlatformIDs) X(clGetPlatformInfo) \
  X(clReleaseCommandQueue) X(clReleaseContext) X(clReleaseEvent) \
  X(clReleaseKernel) X(clReleaseMemObject) X(clReleaseProgram) \
  X(clRetainCommandQueue) X(clRetainContext) X(clRetainMemObject) \
  X(clSetKernelArg) X(clWaitForEvents)
// clang-format on

namespace berth::detail::cl {

struct Api {
  Api();

  DriverLibrary library;
// NOLINTNEXTLINE(bugprone-macro-parentheses): it declares a member.
#define BERTH_DECLARE(name) decltype(&::name) name = nullptr;
  BERTH_OPENCL_FUNCTIONS(BERTH_DECLARE)
#undef BERTH_DECLARE
};

/// Loads it at the first call. Throws `Error` with `unavailable` or `forked`.
[[nodiscard]] const Api& api();

[[nodiscard]] DriverStatus describe(cl_int status) noexcept;
[[nodiscard]] std::string failure_text(cl_int status, const char* call);
/// Throws `OutOfMemory`, or an `Error` that keeps the status, unless it is `CL_SUCCESS`.
void check(cl_int status, const char* call);
/// The same for a call that waits for enqueued work, or asks after it, and so also tells of that work's
/// failure.
void check_wait(cl_int status, const char* call);

struct Release {
  void operator()(cl_command_queue queue) const noexcept;
  void operator()(cl_context context) const noexcept;
  void operator()(cl_event event) const noexcept;
  void operator()(cl_kernel kernel) const noexcept;
  void operator()(cl_mem buffer) const noexcept;
  void operator()(cl_program program) const noexcept;
};

/// One reference to an object.
template <class Object>
using Owned = std::unique_ptr<std::remove_pointer_t<Object>, Release>;

[[nodiscard]] Owned<cl_command_queue> retain(cl_command_queue queue);
[[nodiscard]] Owned<cl_context> retain(cl_context context);
[[nodiscard]] Owned<cl_mem> retain(cl_mem buffer);

/// Calls one of the `clCreate` functions.
template <class Create, class... Arguments>
[[nodiscard]] auto create(const char* call, Create function, Arguments... arguments) {
  cl_int status = CL_SUCCESS;
  const auto object = function(arguments..., &status);
  check(status, call);
  return Owned<std::remove_const_t<decltype(object)>>(object);
}

/// Calls one of the `clGet...Info` functions.
template <class Value, class Query, class Object>
[[nodiscard]] Value info(Query query, Object object, cl_uint name) {
  Value value{};
  if constexpr (std::is_same_v<Value, std::string>) {
    std::size_t bytes = 0;
    check(query(object, name, 0, nullptr, &bytes), "a query");
    value.resize(bytes);
    check(query(object, name, bytes, value.data(), nullptr), "a query");
    value.erase(value.find_last_not_of(std::string_view("\0 ", 2)) + 1);
  } else {
    // NOLINTNEXTLINE(bugprone-sizeof-expression): the value may be a handle.
    check(query(object, name, sizeof(Value), &value, nullptr), "a query");
  }
  return value;
}

}  // namespace berth::detail::cl
