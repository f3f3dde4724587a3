#include <chrono>
#include <map>
#include <thread>

#include <berth/opencl.hpp>

#include "backends/opencl/api.hpp"
#include "tests/support/test_device.hpp"

namespace berth::testing {
namespace {

namespace cl = detail::cl;

class OpenClTestDevice final : public TestDevice {
 public:
  explicit OpenClTestDevice(const Backend& backend)
      : context_(cl::retain(opencl::context(backend))),
        default_queue_(cl::retain(opencl::queue(backend))),
        device_(opencl::device(backend)) {}
  ~OpenClTestDevice() override {
    for (const auto& [handle, queue] : queues_) clFinish(queue.get());
  }

  Stream create_stream() override {
    auto queue = cl::create("clCreateCommandQueue", clCreateCommandQueue, context_.get(), device_,
                            cl_command_queue_properties{0});
    void* const handle = queue.get();
    queues_.emplace(handle, std::move(queue));
    return handle;
  }

  void destroy_stream(Stream stream) override { queues_.erase(stream.native()); }

  void delay(Stream stream) override {
    cl::Owned<cl_event> gate = cl::create("clCreateUserEvent", clCreateUserEvent, context_.get());
    cl_event event = gate.get();
    auto* const queue =
        stream.is_default() ? default_queue_.get() : static_cast<cl_command_queue>(stream.native());
    cl::check(clEnqueueBarrierWithWaitList(queue, 1, &event, nullptr), "clEnqueueBarrierWithWaitList");
    timers_.emplace_back([gate = std::move(gate)] {
      std::this_thread::sleep_for(std::chrono::milliseconds(10));
      clSetUserEventStatus(gate.get(), CL_COMPLETE);
    });
  }

 private:
  cl::Owned<cl_context> context_;
  cl::Owned<cl_command_queue> default_queue_;
  cl_device_id device_;
  std::map<void*, cl::Owned<cl_command_queue>> queues_;
  std::vector<std::jthread> timers_;
};

}  // namespace

std::unique_ptr<TestDevice> make_opencl_test_device(const Backend& backend) {
  return std::make_unique<OpenClTestDevice>(backend);
}

}  // namespace berth::testing
