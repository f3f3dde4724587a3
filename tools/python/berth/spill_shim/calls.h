/* What this shim asks of Berth. It is C, since the two may be built with other C++ ABIs. */
#ifndef BERTH_SPILL_SHIM_CALLS_H
#define BERTH_SPILL_SHIM_CALLS_H

/* NOLINTBEGIN(modernize-*, readability-identifier-naming): this is C. */

#include "../torch_shim.h"

/* As `TensorUse` in core/internal/tensor_access.hpp. */
typedef struct berth_torch_use {
  const void* block;
  const void* start;
  size_t bytes;
  bool writes;
  bool is_exposed;
} berth_torch_use;

typedef struct berth_torch_room {
  size_t capacity, available, nonresident;
} berth_torch_room;

typedef struct berth_torch_handle berth_torch_handle;
typedef struct berth_torch_pin berth_torch_pin;

/* A failure leaves by way of `raise`. The host is device -1, and all work is on the default stream. */
typedef struct berth_torch_spill_calls {
  /* `bind_more` is called when room is short. `team` is as in `RuntimeThreads`. */
  void (*start)(berth_torch_raise raise, void (*bind_more)(void),
                bool (*team)(void (*task)(void*), void* context));
  size_t least_bytes; /* Of a tensor that can spill. */

  /* In place. Operators nest. Each that has begun must end, even if it or `use` has failed. */
  void (*begin_operator)(const char* name, int computing_threads);
  void (*use)(const berth_torch_use* uses, size_t count);
  void (*end_operator)(bool has_failed);
  /* Null unless a tensor of this size would spill in place. */
  void* (*map_file)(const char* path, size_t bytes);

  /* As Handles. */
  bool (*binds_on)(int device);
  berth_torch_room (*room)(int device);
  /* Null if the block is not one that can spill. */
  berth_torch_handle* (*bind)(int device, void* block);
  /* These two end the Handle, unless the first fails. */
  void* (*unbind)(berth_torch_handle* handle);
  void (*drop)(berth_torch_handle* handle);
  berth_torch_pin* (*pin)(berth_torch_handle* handle, bool writes, void** block);
  void (*unpin)(berth_torch_pin* pin);
  bool (*is_resident)(berth_torch_handle* handle);
  void (*prefetch)(berth_torch_handle* handle);
  void (*write_ahead)(berth_torch_handle* handle);
} berth_torch_spill_calls;

/* As `Category` in core/internal/recording_access.hpp. */
enum berth_torch_category {
  BERTH_TORCH_OTHER,
  BERTH_TORCH_PARAMETER,
  BERTH_TORCH_GRADIENT,
  BERTH_TORCH_OPTIMIZER_STATE,
  BERTH_TORCH_ACTIVATION
};

/* For recordings. None of these fails. */
typedef struct berth_torch_origin_calls {
  /* For outermost operators only. `results` is the category of the new blocks that outlast it. */
  void (*begin_operator)(const char* name, int results);
  void (*end_operator)(void);
  int (*category_of)(int device, const void* block);
  void (*set_category)(int device, const void* block, int category);
  /* It takes a tensor's Python object, or null. */
  bool (*is_a_parameter)(void* object);
} berth_torch_origin_calls;

/* NOLINTEND(modernize-*, readability-identifier-naming) */

#endif
