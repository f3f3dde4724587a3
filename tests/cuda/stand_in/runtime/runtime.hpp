#pragma once

#include <cuda_runtime_api.h>

#include "tests/cuda/stand_in/machine.hpp"

// CUDA's runtime API and libraries, as layers over the stand-in driver. Preloaded, these definitions come
// before NVIDIA's. A function that is not here is left to NVIDIA's library, and fails there.

#define BERTH_EXPORT extern "C" [[gnu::visibility("default")]]

namespace berth::stand_in {

/// Fails as a call to the driver did. The two APIs give an error the same number.
inline void forward(Result result) { require(result == success, result); }

/// A device's primary context, which the runtime retains at its first use and again after a reset.
PrimaryContext& runtime_context(Machine& machine, Device device);
/// The device of the thread's current context, or else the first.
[[nodiscard]] Device runtime_device();
/// Gives the thread a live context, if it has none.
void bind_context(Machine& machine);
[[nodiscard]] cudaError_t& last_error();

/// As `Machine::call`, but starts the driver, and makes the context that the call needs.
template <class Body>
cudaError_t runtime_call(const char* function, Needs needs, const Body& body) noexcept {
  const Result result = Machine::call(function, Needs::nothing, [&](Machine& machine) {
    machine.is_initialised = true;
    if (needs >= Needs::context) {
      bind_context(machine);
      machine.check(Machine::this_thread(), needs);
    }
    return body(machine);
  });
  if (result != success && result != not_ready) last_error() = static_cast<cudaError_t>(result);
  return static_cast<cudaError_t>(result);
}

/// Makes a device's context current for a scope: the runtime takes streams and memory of any device.
class OnDevice {
 public:
  OnDevice(Machine& machine, Device device) {
    Machine::this_thread().contexts.push_back(&machine.context_of(device));
  }
  OnDevice(Machine& machine, cudaStream_t stream) : OnDevice(machine, machine.queue(stream)->device) {}
  OnDevice(const OnDevice&) = delete;
  OnDevice& operator=(const OnDevice&) = delete;
  ~OnDevice() { Machine::this_thread().contexts.pop_back(); }
};

/// Refuses. Libraries insist on finding functions that only features outside the stand-in call.
Result missing_driver_function();
/// The function of this name that the stand-in exports, or null.
[[nodiscard]] void* find_own_function(const char* name);

}  // namespace berth::stand_in
