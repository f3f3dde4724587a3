// Inference on OpenCL with weights that are four times the capacity. The same code runs with no limit, and
// under `tiered`, and gives the same bits. Usage: larger_than_device [BACKEND SPEC [TIERS]]

#include <algorithm>
#include <cmath>
#include <iostream>
#include <random>
#include <vector>

#include "network.hpp"
#include "opencl_layer.hpp"

namespace {

constexpr int width = 512;
constexpr int rows = 8;
constexpr std::size_t layers = 32;
constexpr std::size_t requests = 4;
constexpr std::size_t weight_count = std::size_t{width} * width;
constexpr std::size_t value_count = std::size_t{rows} * width;

std::vector<float> infer(berth::AllocatorInterface& memory, const network::OpenClLayer& layer) {
  const berth::Stream stream = layer.stream();
  memory.attach_stream(stream);
  std::mt19937 random(layers);
  // This spread keeps the values about the same size from layer to layer.
  std::uniform_real_distribution<float> numbers(-std::sqrt(6.0F / width), std::sqrt(6.0F / width));
  const auto random_tensor = [&](std::size_t count) {
    std::vector<float> values(count);
    for (float& value : values) value = numbers(random);
    berth::Handle tensor = memory.make_handle(count * sizeof(float), {.stream = stream});
    berth::copy<float, float>(tensor, values, count, stream);
    return tensor;
  };
  std::vector<berth::Handle> weights(layers);
  for (berth::Handle& tensor : weights) tensor = random_tensor(weight_count);

  std::vector<float> results(requests * value_count);
  for (std::size_t request = 0; request < requests; ++request) {
    berth::Handle in = random_tensor(value_count);
    for (std::size_t i = 0; i < layers; ++i) {
      berth::Handle out = memory.make_handle(in.size(), {.stream = stream});
      // Weights that are only read are never written out again.
      const std::vector<berth::Pin> pins =
          berth::pin_all({out, {in, berth::Access::read}, {weights[i], berth::Access::read}}, stream);
      weights[(i + 1) % layers].prefetch();  // Before the launch, so that the two run side by side.
      layer.launch(pins[0].get(), pins[1].get(), pins[2].get(), rows, width, width);
      in = std::move(out);
    }
    berth::copy<float, float>(std::span(results).subspan(request * value_count), in, value_count, stream);
  }
  return results;
}

}  // namespace

int main(int argc, char** argv) {
  try {
    const auto backend = berth::make_backend(argc > 1 ? argv[1] : "opencl");
    const network::OpenClLayer layer(*backend);
    const std::vector<float> expected = infer(*berth::make_allocator(backend, "caching"), layer);

    const std::size_t capacity = layers * weight_count * sizeof(float) / 4;
    const auto memory = berth::make_allocator(
        backend, "tiered:capacity=" + std::to_string(capacity) + ",tiers=" + (argc > 2 ? argv[2] : "pinned"));
    const bool matches =
        infer(*memory, layer) == expected && *std::max_element(expected.begin(), expected.end()) > 0;
    const berth::Stats stats = memory->stats();
    std::cout << berth::format_size(stats.peak_live_bytes) << " ran in "
              << berth::format_size(stats.peak_reserved_bytes) << ". It spilled "
              << berth::format_size(stats.spilled_bytes) << " and restored "
              << berth::format_size(stats.restored_bytes) << ", and the results "
              << (matches ? "are" : "are NOT") << " those of the run with no limit.\n";
    return matches && stats.peak_reserved_bytes <= capacity ? 0 : 1;
  } catch (const berth::Error& error) {
    std::cerr << error.what() << '\n';
    return error.code() == berth::ErrorCode::unavailable ? network::no_device : 1;
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
