#pragma once

#include <c10/cuda/CUDACachingAllocator.h>
#include <c10/cuda/CUDAFunctions.h>
#include <torch/headeronly/version.h>

#include <string>
#include <vector>

#include "calls.h"

// The two allocators that the shim stands between.

/// Whether this is PyTorch 2.`minor` or later.
#define BERTH_TORCH_SINCE(minor) (TORCH_VERSION_MINOR >= (minor))

namespace berth::cuda_shim {

namespace caching = c10::cuda::CUDACachingAllocator;
using c10::DeviceIndex;
using c10::MempoolId_t;

inline const berth_torch_allocator_calls* berth = nullptr;

/// The one that PyTorch had before. It keeps its blocks, and gets the pools that Berth cannot serve.
inline caching::CUDAAllocator* previous = nullptr;
/// The same, if it is PyTorch's caching allocator. No other has figures or a history.
inline caching::CUDAAllocator* native = nullptr;

/// What Berth throws when it has no memory.
struct Shortage : std::runtime_error {
  using runtime_error::runtime_error;
};

[[noreturn]] inline void raise(berth_torch_result failure, const char* message) {
  if (failure == BERTH_TORCH_OUT_OF_MEMORY) throw Shortage(message);
  C10_THROW_ERROR(Error, message);
}

struct Layout {
  explicit Layout(DeviceIndex device) {
    if (!berth->is_started(device)) return;
    berth->read_layout(
        device, this, [](void* to, berth_torch_run run) { static_cast<Layout*>(to)->runs.push_back(run); },
        [](void* to, berth_torch_block block) { static_cast<Layout*>(to)->blocks.push_back(block); });
  }

  std::vector<berth_torch_run> runs;
  std::vector<berth_torch_block> blocks;
};

template <class Visitor>
void for_each_started_device(Visitor visit) {
  for (DeviceIndex device = 0; device < C10_COMPILE_TIME_MAX_GPUS; ++device) {
    if (berth->is_started(device)) visit(device);
  }
}

[[nodiscard]] inline std::size_t number_of(const void* address) noexcept {
  return reinterpret_cast<std::size_t>(address);
}

}  // namespace berth::cuda_shim
