#pragma once

#include "tests/cuda/stand_in/runtime/runtime.hpp"

// What cuBLAS and cuDNN have in common. Their functions are defined without the parameters that they ignore,
// which C's calling convention allows. All return a status that is 0 for success.

namespace berth::stand_in {

struct LibraryHandle {
  cudaStream_t stream = nullptr;
};

/// Descriptors say how to compute, and nothing is computed. So one object serves as them all.
inline char any_descriptor = 0;

}  // namespace berth::stand_in

#define BERTH_IGNORED(name) \
  BERTH_EXPORT int name() { return 0; }

#define BERTH_MAKES_DESCRIPTOR(name)         \
  BERTH_EXPORT int name(void** descriptor) { \
    *descriptor = &any_descriptor;           \
    return 0;                                \
  }

#define BERTH_LAUNCHES(name)                                                                        \
  BERTH_EXPORT int name(const LibraryHandle* handle) {                                              \
    return runtime_call(__func__, Needs::context,                                                   \
                        [&](Machine& machine) { machine.submit_compiled_kernel(handle->stream); }); \
  }

#define BERTH_HANDLE_FUNCTIONS(create, destroy, set_stream)                 \
  BERTH_EXPORT int create(LibraryHandle** handle) {                         \
    *handle = new LibraryHandle;                                            \
    return 0;                                                               \
  }                                                                         \
  BERTH_EXPORT int destroy(const LibraryHandle* handle) {                   \
    delete handle;                                                          \
    return 0;                                                               \
  }                                                                         \
  BERTH_EXPORT int set_stream(LibraryHandle* handle, cudaStream_t stream) { \
    handle->stream = stream;                                                \
    return 0;                                                               \
  }
