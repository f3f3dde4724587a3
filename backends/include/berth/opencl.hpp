#pragma once

#include <memory>

#include <berth/backend.hpp>

// The OpenCL backend on a program's own context, queue or buffer. The spec "opencl" needs none of this.
//
// A block is a `cl_mem`, and a `Stream` is an in-order queue of the backend's context and device. A backend
// holds its own reference to all that it is given. These throw `Error` with `invalid_argument`, or with
// `unavailable` if there is no OpenCL.

// NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming): <CL/cl.h> points at these.
struct _cl_command_queue;
struct _cl_context;
struct _cl_device_id;
struct _cl_mem;
// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming)

BERTH_BEGIN_API
namespace berth::opencl {

enum class Kind {
  device,
  pinned,  ///< Host-visible: made with `CL_MEM_ALLOC_HOST_PTR`, so that mapping a block copies nothing.
};

enum class Ownership {
  borrow,  ///< The caller's reference stays the caller's.
  adopt,   ///< The backend takes it over, unless the call throws.
};

/// On a queue's context and device, with that queue as the default stream.
[[nodiscard]] std::shared_ptr<Backend> make_backend(_cl_command_queue* queue, Kind kind = Kind::device);
/// On one of a context's devices, by default its first, with a queue of the backend's own.
[[nodiscard]] std::shared_ptr<Backend> make_backend(_cl_context* context, _cl_device_id* device = nullptr,
                                                    Kind kind = Kind::device);
/// Over one buffer or sub-buffer, whose size is the default capacity of any policy. Blocks are sub-buffers of
/// it, so OpenCL forbids using the buffer itself while they are in use.
[[nodiscard]] std::shared_ptr<Backend> make_backend(_cl_command_queue* queue, _cl_mem* buffer,
                                                    Ownership ownership = Ownership::borrow);

// What any OpenCL backend runs on, to build kernels and make queues with. They last as long as it does.

[[nodiscard]] _cl_context* context(const Backend& backend);
[[nodiscard]] _cl_device_id* device(const Backend& backend);
/// The default stream.
[[nodiscard]] _cl_command_queue* queue(const Backend& backend);

}  // namespace berth::opencl
BERTH_END_API
