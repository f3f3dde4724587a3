#pragma once

#include <cuda_runtime_api.h>

/// Enqueues `out = max(in * weights, 0)`. `outputs` is a multiple of 64.
cudaError_t launch_layer(float* out, const float* in, const float* weights, int rows, int inputs, int outputs,
                         cudaStream_t stream);
