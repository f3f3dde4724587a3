#pragma once

#include <cstdint>

#include <berth/stream.hpp>

namespace berth::detail {

/// Stands for all of a device's streams, where memory is given back to a backend that serves `StreamPools`.
[[nodiscard]] inline Stream whole_device() noexcept { return reinterpret_cast<void*>(~std::uintptr_t{0}); }

}  // namespace berth::detail
