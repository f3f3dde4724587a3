#pragma once

#include <new>

#include <berth/error.hpp>

#include "tools/python/berth/torch_shim.h"

namespace berth::python {

// Libraries that retry with a smaller batch look for PyTorch's own words.
inline constexpr const char* torchs_host_shortage = "DefaultCPUAllocator: can't allocate memory: ";
inline constexpr const char* torchs_cuda_shortage = "CUDA out of memory. ";

/// PyTorch checks for no null, so a failure must leave as one of its own exceptions.
[[noreturn, gnu::cold]] inline void rethrow_for_torch(berth_torch_raise raise, const char* before_shortage) {
  try {
    throw;
  } catch (const std::bad_alloc& error) {
    raise(BERTH_TORCH_OUT_OF_MEMORY, (std::string(before_shortage) + "Berth is " + error.what()).c_str());
    throw;
  } catch (const Error& error) {
    raise(BERTH_TORCH_FAILED, (std::string("Berth: ") + error.what()).c_str());
    throw;
  }
}

template <class Call>
auto call_for_torch(berth_torch_raise raise, const char* before_shortage, Call call) try {
  return call();
} catch (...) {
  rethrow_for_torch(raise, before_shortage);
}

}  // namespace berth::python
