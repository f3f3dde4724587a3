// The network in network.hpp, with a CUDA kernel and the runtime API.

#include <stdexcept>

#include "cuda_layer.hpp"
#include "network.hpp"

namespace {

void check(cudaError_t status) {
  if (status != cudaSuccess) throw std::runtime_error(cudaGetErrorString(status));
}

}  // namespace

int main() {
  int devices = 0;
  if (const cudaError_t status = cudaGetDeviceCount(&devices); status != cudaSuccess) {
    std::cerr << "this needs a GPU: " << cudaGetErrorString(status) << '\n';
    return network::no_device;
  }
  cudaStream_t stream = nullptr;
  check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  const int result = network::compare_policies(
      berth::make_backend("cuda"), stream, [&](void* out, void* in, void* weights, network::Shape shape) {
        check(launch_layer(static_cast<float*>(out), static_cast<float*>(in), static_cast<float*>(weights),
                           shape.rows, shape.inputs, shape.outputs, stream));
      });
  check(cudaStreamDestroy(stream));
  return result;
}
