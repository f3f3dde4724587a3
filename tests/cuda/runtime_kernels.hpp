#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>

namespace berth::testing {

/// Launches a kernel that idles for some milliseconds, and then adds `amount` to each value.
[[nodiscard]] cudaError_t add_slowly(int* values, std::size_t count, int amount, cudaStream_t stream);

}  // namespace berth::testing
