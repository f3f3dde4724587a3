#include "cuda_layer.hpp"

namespace {

__global__ void layer(float* out, const float* in, const float* weights, int inputs, int outputs) {
  const int column = blockIdx.x * blockDim.x + threadIdx.x;
  const int row = blockIdx.y;
  float sum = 0;
  for (int i = 0; i < inputs; ++i) sum += in[row * inputs + i] * weights[i * outputs + column];
  out[row * outputs + column] = fmaxf(sum, 0);
}

}  // namespace

cudaError_t launch_layer(float* out, const float* in, const float* weights, int rows, int inputs, int outputs,
                         cudaStream_t stream) {
  layer<<<dim3(outputs / 64, rows), 64, 0, stream>>>(out, in, weights, inputs, outputs);
  return cudaGetLastError();
}
