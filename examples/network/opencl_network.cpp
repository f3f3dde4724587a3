// The network in network.hpp, with an OpenCL kernel. Usage: opencl_network [BACKEND SPEC]

#include "network.hpp"
#include "opencl_layer.hpp"

int main(int argc, char** argv) {
  try {
    const auto backend = berth::make_backend(argc > 1 ? argv[1] : "opencl");
    const network::OpenClLayer layer(*backend);
    return network::compare_policies(
        backend, layer.stream(), [&](void* out, void* in, void* weights, network::Shape shape) {
          layer.launch(out, in, weights, shape.rows, shape.inputs, shape.outputs);
        });
  } catch (const berth::Error& error) {
    std::cerr << error.what() << '\n';
    return error.code() == berth::ErrorCode::unavailable ? network::no_device : 1;
  }
}
