#include "backends/opencl/queues.hpp"

#include <algorithm>

namespace berth::detail::cl {
namespace {

class Marker final : public Fence {
 public:
  Marker(cl_command_queue queue, cl_command_queue default_queue) : default_queue_(retain(default_queue)) {
    cl_event event = nullptr;
    check(api().clEnqueueMarkerWithWaitList(queue, 0, nullptr, &event), "clEnqueueMarkerWithWaitList");
    event_.reset(event);
    // Until its queue is flushed, polling an event or making another queue wait for it may never end.
    check(api().clFlush(queue), "clFlush");
  }

  bool is_reached() override {
    cl_int status = CL_QUEUED;
    check_wait(api().clGetEventInfo(event_.get(), CL_EVENT_COMMAND_EXECUTION_STATUS, sizeof(status), &status,
                                    nullptr),
               "clGetEventInfo");
    if (status >= CL_COMPLETE) return status == CL_COMPLETE;
    // Whatever the cause, a copy that the allocator has counted on may be among what failed.
    throw Error(ErrorCode::device_lost, "OpenCL: " + failure_text(status, "enqueued work"), describe(status));
  }

  void hold_back(Stream stream) override {
    auto* const queue =
        stream.is_default() ? default_queue_.get() : static_cast<cl_command_queue>(stream.native());
    cl_event event = event_.get();
    check(api().clEnqueueBarrierWithWaitList(queue, 1, &event, nullptr), "clEnqueueBarrierWithWaitList");
  }

  void wait() override {
    cl_event event = event_.get();
    const cl_int status = api().clWaitForEvents(1, &event);
    // The event knows the cause of its own failure, but may be complete after a kernel before it has faulted.
    if (status == CL_SUCCESS || (is_reached() && status != CL_OUT_OF_RESOURCES)) return;
    check_wait(status, "clWaitForEvents");
  }

 private:
  Owned<cl_command_queue> default_queue_;
  Owned<cl_event> event_;
};

}  // namespace

StreamId Queues::identify(cl_command_queue queue) {
  static_cast<void>(api());         // In a forked child this throws, and the mutex may be held for good.
  Owned<cl_command_queue> dropped;  // Released after the lock, since a driver may wait for the queue's work.
  const std::lock_guard guard(mutex_);
  const auto found = std::ranges::find(entries_, queue, [](const Entry& entry) { return entry.queue.get(); });
  if (found != entries_.end()) {
    std::rotate(entries_.begin(), found, std::next(found));
    return entries_.front().id;
  }
  require_suitable(queue);
  entries_.insert(entries_.begin(), Entry{retain(queue), ++last_id_});
  if (entries_.size() > most_held) {
    dropped = std::move(entries_.back().queue);
    entries_.pop_back();
  }
  return last_id_;
}

void Queues::require_suitable(cl_command_queue queue) const {
  const auto query = api().clGetCommandQueueInfo;
  if (info<cl_context>(query, queue, CL_QUEUE_CONTEXT) != context_ ||
      info<cl_device_id>(query, queue, CL_QUEUE_DEVICE) != device_) {
    throw Error(ErrorCode::invalid_argument,
                "the queue belongs to another OpenCL context or device than berth::opencl::context and "
                "berth::opencl::device give for this backend; a copy between two devices takes a stream of "
                "the destination's");
  }
  if ((info<cl_command_queue_properties>(query, queue, CL_QUEUE_PROPERTIES) &
       CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE) != 0)
    throw Error(ErrorCode::invalid_argument,
                "the queue is out-of-order, and Berth relies on the order of a queue's work");
}

std::unique_ptr<Fence> record_marker(cl_command_queue queue, cl_command_queue default_queue) {
  return std::make_unique<Marker>(queue, default_queue);
}

}  // namespace berth::detail::cl
