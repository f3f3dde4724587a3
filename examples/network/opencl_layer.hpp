// One layer of a network, as an OpenCL kernel on a queue of its own.

#pragma once

#include <CL/cl.h>

#include <array>
#include <stdexcept>
#include <string>

#include <berth/berth.hpp>

namespace network {

class OpenClLayer {
 public:
  explicit OpenClLayer(const berth::Backend& backend) {
    cl_context context = berth::opencl::context(backend);
    cl_int status = CL_SUCCESS;
    queue_ = clCreateCommandQueue(context, berth::opencl::device(backend), 0, &status);
    check(status);
    const char* text = source;
    program_ = clCreateProgramWithSource(context, 1, &text, nullptr, &status);
    check(status);
    check(clBuildProgram(program_, 0, nullptr, "", nullptr, nullptr));
    kernel_ = clCreateKernel(program_, "layer", &status);
    check(status);
  }
  OpenClLayer(const OpenClLayer&) = delete;
  OpenClLayer& operator=(const OpenClLayer&) = delete;
  ~OpenClLayer() {
    clReleaseKernel(kernel_);
    clReleaseProgram(program_);
    clReleaseCommandQueue(queue_);
  }

  [[nodiscard]] berth::Stream stream() const { return queue_; }

  /// Enqueues `out = max(in * weights, 0)`. Each block is a cl_mem.
  void launch(void* out, void* in, void* weights, int rows, int inputs, int outputs) const {
    check(clSetKernelArg(kernel_, 0, sizeof(out), &out));
    check(clSetKernelArg(kernel_, 1, sizeof(in), &in));
    check(clSetKernelArg(kernel_, 2, sizeof(weights), &weights));
    check(clSetKernelArg(kernel_, 3, sizeof(int), &inputs));
    check(clSetKernelArg(kernel_, 4, sizeof(int), &outputs));
    const std::array items{static_cast<std::size_t>(outputs), static_cast<std::size_t>(rows)};
    const std::array<std::size_t, 2> group{64, 1};
    check(
        clEnqueueNDRangeKernel(queue_, kernel_, 2, nullptr, items.data(), group.data(), 0, nullptr, nullptr));
  }

 private:
  static constexpr const char* source = R"(
  kernel void layer(global float* out, global const float* in, global const float* weights, int inputs, int outputs) {
    const int column = get_global_id(0);
    const int row = get_global_id(1);
    float sum = 0;
    for (int i = 0; i < inputs; ++i) sum += in[row * inputs + i] * weights[i * outputs + column];
    out[row * outputs + column] = fmax(sum, 0);
  })";

  static void check(cl_int status) {
    if (status != CL_SUCCESS) throw std::runtime_error("OpenCL error " + std::to_string(status));
  }

  cl_command_queue queue_ = nullptr;
  cl_program program_ = nullptr;
  cl_kernel kernel_ = nullptr;
};

}  // namespace network
