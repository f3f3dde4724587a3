#pragma once

#include <memory>

#include <berth/opencl.hpp>

#include "backends/opencl/context.hpp"

// The two sources of an OpenCL backend's segments. `queue` becomes its default stream.

namespace berth::detail::cl {

/// Each segment is a new buffer.
[[nodiscard]] std::shared_ptr<Backend> make_buffer_backend(const std::shared_ptr<Context>& context,
                                                           cl_command_queue queue, opencl::Kind kind);
/// Each segment is a part of the caller's buffer.
[[nodiscard]] std::shared_ptr<Backend> make_region_backend(const std::shared_ptr<Context>& context,
                                                           cl_command_queue queue, cl_mem buffer);

}  // namespace berth::detail::cl
