#pragma once

#include <memory>

#include <berth/backend.hpp>

#include "backends/cuda/context.hpp"

namespace berth::detail::cu {

/// A new pool of the driver's, like the one behind `cudaMallocAsync`. It keeps freed memory until it is
/// trimmed; the device's default pool gives it back at each synchronisation, and is the program's to set.
[[nodiscard]] std::unique_ptr<StreamOrderedPool> make_driver_pool(std::shared_ptr<Context> context);

}  // namespace berth::detail::cu
