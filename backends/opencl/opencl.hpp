#pragma once

#include <berth/registry.hpp>

namespace berth::detail {

/// `opencl`: buffers on any device that the ICD loader knows.
[[nodiscard]] BackendInfo opencl_backend();

}  // namespace berth::detail
