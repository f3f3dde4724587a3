/* What passes between Berth and its PyTorch shim. It is C, since the two may be built with other C++ ABIs. */
#ifndef BERTH_TORCH_SHIM_H
#define BERTH_TORCH_SHIM_H

/* NOLINTBEGIN(modernize-*, readability-identifier-naming): this is C. */

#include <stdbool.h>
#include <stddef.h>

typedef enum berth_torch_result {
  BERTH_TORCH_DONE,
  BERTH_TORCH_PASS, /* It is for the allocator that PyTorch had before. */
  BERTH_TORCH_OUT_OF_MEMORY,
  BERTH_TORCH_FAILED
} berth_torch_result;

typedef struct berth_torch_calls {
  berth_torch_result (*allocate)(size_t bytes, void** block, char* message, size_t message_size);
  /* If the block is Berth's, `before` is called while no other thread can have its address yet. */
  berth_torch_result (*deallocate)(void* block, void (*before)(void* block));
} berth_torch_calls;

typedef struct berth_torch_cuda_calls {
  /* It throws by way of a berth_torch_raise. A stream that `lasts` is never destroyed. */
  void* (*allocate)(size_t bytes, int device, void* stream, bool lasts);
  void (*deallocate)(void* block);
} berth_torch_cuda_calls;

/* Throws PyTorch's exception for a failure. */
typedef void (*berth_torch_raise)(berth_torch_result failure, const char* message);

/* NOLINTEND(modernize-*, readability-identifier-naming) */

#endif
