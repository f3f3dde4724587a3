// The network in network.hpp, with an OpenCL kernel. Usage: opencl_network [BACKEND SPEC]

#include <CL/cl.h>

#include <stdexcept>

#include "network.hpp"

namespace {

constexpr const char* source = R"(
  kernel void layer(global float* out, global const float* in, global const float* weights, int inputs, int outputs) {
    const int column = get_global_id(0);
    const int row = get_global_id(1);
    float sum = 0;
    for (int i = 0; i < inputs; ++i) sum += in[row * inputs + i] * weights[i * outputs + column];
    out[row * outputs + column] = fmax(sum, 0);
  })";

void check(cl_int status) {
  if (status != CL_SUCCESS) throw std::runtime_error("OpenCL error " + std::to_string(status));
}

int run_on(const std::shared_ptr<berth::Backend>& backend) {
  cl_context context = berth::opencl::context(*backend);
  cl_int status = CL_SUCCESS;
  cl_command_queue queue = clCreateCommandQueue(context, berth::opencl::device(*backend), 0, &status);
  check(status);
  const char* text = source;
  cl_program program = clCreateProgramWithSource(context, 1, &text, nullptr, &status);
  check(status);
  check(clBuildProgram(program, 0, nullptr, "", nullptr, nullptr));
  cl_kernel kernel = clCreateKernel(program, "layer", &status);
  check(status);

  const int result = network::compare_policies(
      backend, queue, [&](void* out, void* in, void* weights, network::Shape shape) {
        // Each block is a cl_mem.
        check(clSetKernelArg(kernel, 0, sizeof(out), &out));
        check(clSetKernelArg(kernel, 1, sizeof(in), &in));
        check(clSetKernelArg(kernel, 2, sizeof(weights), &weights));
        check(clSetKernelArg(kernel, 3, sizeof(int), &shape.inputs));
        check(clSetKernelArg(kernel, 4, sizeof(int), &shape.outputs));
        const std::array items{static_cast<std::size_t>(shape.outputs), static_cast<std::size_t>(shape.rows)};
        const std::array<std::size_t, 2> group{64, 1};
        check(clEnqueueNDRangeKernel(queue, kernel, 2, nullptr, items.data(), group.data(), 0, nullptr,
                                     nullptr));
      });
  clReleaseKernel(kernel);
  clReleaseProgram(program);
  clReleaseCommandQueue(queue);
  return result;
}

}  // namespace

int main(int argc, char** argv) {
  try {
    return run_on(berth::make_backend(argc > 1 ? argv[1] : "opencl"));
  } catch (const berth::Error& error) {
    std::cerr << error.what() << '\n';
    return error.code() == berth::ErrorCode::unavailable ? network::no_device : 1;
  }
}
