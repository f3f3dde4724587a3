// A small network that serves batches of changing sizes, and keeps its latest requests' activations, as for a
// backward pass. They split the free memory, so in a tight capacity `arena` fails. `compacting` moves them.
//
// All but the kernel is here, and is the same for OpenCL and CUDA.

#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <deque>
#include <functional>
#include <iostream>
#include <vector>

#include <berth/berth.hpp>

namespace network {

/// What CTest takes for a test that was skipped.
inline constexpr int no_device = 77;

struct Shape {
  int rows;
  int inputs;
  int outputs;
};

/// Enqueues `out = max(in * weights, 0)` on the stream that `run` was given.
using Layer = std::function<void(void* out, void* in, void* weights, Shape shape)>;

inline constexpr std::array widths{128, 384, 128, 256, 128};
inline constexpr std::array batches{24, 3, 61, 17, 40, 88, 9, 52, 30, 96, 5, 70, 44, 101, 12, 83};
inline constexpr std::size_t requests_kept = 3;

inline std::vector<double> some_numbers(int count, int seed) {
  std::vector<double> numbers;
  numbers.reserve(static_cast<std::size_t>(count));
  for (int i = 0; i < count; ++i) numbers.push_back(std::sin(seed + 0.37 * i * (i % 7 + 1)) / 4);
  return numbers;
}

inline std::vector<double> weights_of(std::size_t layer) {
  return some_numbers(widths.at(layer) * widths.at(layer + 1), static_cast<int>(layer));
}
inline std::vector<double> input_of(int batch) { return some_numbers(batch * widths.front(), batch); }

/// Every batch's outputs, one after another.
inline std::vector<double> run_on_host() {
  std::vector<double> results;
  for (const int batch : batches) {
    std::vector<double> in = input_of(batch);
    for (std::size_t layer = 0; layer + 1 < widths.size(); ++layer) {
      const std::vector<double> weights = weights_of(layer);
      const auto inputs = static_cast<std::size_t>(widths.at(layer));
      const auto outputs = static_cast<std::size_t>(widths.at(layer + 1));
      std::vector<double> out(in.size() / inputs * outputs);
      for (std::size_t i = 0; i < in.size(); ++i) {
        for (std::size_t j = 0; j < outputs; ++j)
          out[i / inputs * outputs + j] += in[i] * weights[i % inputs * outputs + j];
      }
      for (double& value : out) value = std::max(value, 0.0);
      in = out;
    }
    results.insert(results.end(), in.begin(), in.end());
  }
  return results;
}

/// The same on the allocator's device, in floats.
inline std::vector<double> run(const std::shared_ptr<berth::AllocatorInterface>& memory, berth::Stream stream,
                               const Layer& launch) {
  using Tensor = berth::Buffer<float>;
  memory->attach_stream(stream);
  const auto upload = [&](const std::vector<double>& numbers) {
    Tensor tensor(memory, numbers.size(), {.stream = stream});
    berth::copy(tensor, numbers, numbers.size(), stream);  // It converts on the way.
    return tensor;
  };
  std::vector<Tensor> weights;
  for (std::size_t layer = 0; layer + 1 < widths.size(); ++layer)
    weights.push_back(upload(weights_of(layer)));

  std::vector<double> results;
  std::deque<std::vector<Tensor>> kept;
  for (const int batch : batches) {
    std::vector<Tensor>& activations = kept.emplace_back();
    activations.push_back(upload(input_of(batch)));
    for (std::size_t layer = 0; layer < weights.size(); ++layer) {
      const Shape shape{batch, widths.at(layer), widths.at(layer + 1)};
      // Allocate first and pin afterwards: making room may have to move the inputs.
      Tensor out(memory, static_cast<std::size_t>(shape.rows * shape.outputs), {.stream = stream});
      launch(out.pin(stream).get(), activations.back().pin(stream).get(), weights[layer].pin(stream).get(),
             shape);
      // The pins are gone and the kernel may not have started. Any move will come after it.
      activations.push_back(std::move(out));
    }
    const std::size_t count = activations.back().size();
    results.resize(results.size() + count);
    berth::copy(std::span(results).last(count), activations.back(), count, stream);
    if (kept.size() == requests_kept) kept.pop_front();
  }
  return results;
}

/// Returns the program's exit status.
inline int compare_policies(const std::shared_ptr<berth::Backend>& backend, berth::Stream stream,
                            const Layer& launch) {
  const auto roomy = berth::make_allocator(backend, "caching");
  run(roomy, stream, launch);
  const std::size_t peak = roomy->stats().peak_live_bytes;
  const std::string capacity = ":capacity=" + std::to_string(peak + peak / 100);
  std::cout << "At most " << berth::format_size(peak) << " is live. With 1% more than that:\n";

  try {
    run(berth::make_allocator(backend, "arena" + capacity), stream, launch);
    std::cout << "arena: it fitted, which was not expected\n";
    return 1;
  } catch (const berth::OutOfMemory& error) {
    std::cout << "arena: " << error.what() << '\n';
  }

  const auto memory = berth::make_allocator(backend, "compacting" + capacity);
  const std::vector<double> results = run(memory, stream, launch);
  const std::vector<double> expected = run_on_host();
  const double largest = *std::max_element(expected.begin(), expected.end());
  const bool matches = largest > 0 && std::equal(results.begin(), results.end(), expected.begin(),
                                                 expected.end(), [&](double found, double wanted) {
                                                   return std::abs(found - wanted) <= 1e-5 * largest;
                                                 });
  std::cout << "compacting: it moved " << berth::format_size(memory->stats().moved_bytes) << ", and its "
            << results.size() << " results " << (matches ? "match" : "DO NOT match") << " the host's\n";
  return matches ? 0 : 1;
}

}  // namespace network
