#pragma once

#include <memory>
#include <mutex>
#include <unordered_map>

#include <berth/stream.hpp>

#include "backends/opencl/api.hpp"

namespace berth::detail::cl {

/// Checks callers' queues, and gives each an id. OpenCL has no lasting name for a queue, so this holds a
/// reference, which keeps the handle from being reused, until no one else has one. Thread-safe.
class Queues {
 public:
  Queues(cl_context context, cl_device_id device) noexcept : context_(context), device_(device) {}

  /// Throws `Error` with `invalid_argument` if the queue is out of order, or another device's.
  [[nodiscard]] StreamId identify(cl_command_queue queue);
  void require_suitable(cl_command_queue queue) const;

 private:
  struct Entry {
    Owned<cl_command_queue> queue;
    StreamId id;
  };

  cl_context context_;
  cl_device_id device_;
  std::mutex mutex_;
  std::unordered_map<cl_command_queue, Entry> entries_;
  StreamId last_id_ = 0;
};

/// Marks the work so far on `queue`. The fence's default stream is `default_queue`.
[[nodiscard]] std::unique_ptr<Fence> record_marker(cl_command_queue queue, cl_command_queue default_queue);

}  // namespace berth::detail::cl
