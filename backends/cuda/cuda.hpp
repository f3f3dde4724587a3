#pragma once

#include <berth/registry.hpp>

namespace berth::detail {

/// `cuda`: device, managed or pinned memory, through the driver API, on a device's primary context.
[[nodiscard]] BackendInfo cuda_backend();

}  // namespace berth::detail
