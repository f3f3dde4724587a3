#pragma once

#include "backends/opencl/api.hpp"
#include "tests/support/helpers.hpp"
#include "tests/support/test_device.hpp"

namespace berth::testing {

namespace cl = detail::cl;

/// A test with a context and a queue of its own, as a program would have.
class OpenCl : public ::testing::Test {
 protected:
  void SetUp() override {
    BERTH_SKIP_WITHOUT("opencl");
    device = opencl::device(*make_backend("opencl"));
    context = cl::create("clCreateContext", clCreateContext, nullptr, 1U, &device, nullptr, nullptr);
    queue = make_queue();
  }

  [[nodiscard]] cl::Owned<cl_command_queue> make_queue(cl_command_queue_properties properties = 0) const {
    return cl::create("clCreateCommandQueue", clCreateCommandQueue, context.get(), device, properties);
  }
  [[nodiscard]] cl::Owned<cl_mem> make_buffer(std::size_t bytes,
                                              cl_mem_flags flags = CL_MEM_READ_WRITE) const {
    return cl::create("clCreateBuffer", clCreateBuffer, context.get(), flags, bytes, nullptr);
  }
  [[nodiscard]] std::shared_ptr<AllocatorInterface> allocator(const std::string& policy) const {
    return make_allocator(opencl::make_backend(queue.get()), policy);
  }

  template <class Value>
  [[nodiscard]] static Value buffer_info(void* buffer, cl_mem_info name) {
    return cl::info<Value>(clGetMemObjectInfo, static_cast<cl_mem>(buffer), name);
  }

  cl_device_id device = nullptr;
  cl::Owned<cl_context> context;
  cl::Owned<cl_command_queue> queue;
};

}  // namespace berth::testing
