/* What PyTorch's CUDA allocator asks of Berth. It is C, since the two may be built with other C++ ABIs. */
#ifndef BERTH_CUDA_SHIM_CALLS_H
#define BERTH_CUDA_SHIM_CALLS_H

/* NOLINTBEGIN(modernize-*, readability-identifier-naming): this is C. */

#include <stdint.h>

#include "../torch_shim.h"

/* These follow the structures of core/internal/runtime_figures.hpp and runtime_access.hpp. */

typedef struct berth_torch_figure {
  int64_t current, peak, added, removed;
} berth_torch_figure;

typedef struct berth_torch_classes {
  berth_torch_figure all, small, large;
} berth_torch_classes;

typedef struct berth_torch_figures {
  berth_torch_classes blocks, rounded_bytes, requested_bytes, runs, reserved_bytes;
  berth_torch_classes active_blocks, active_bytes, split_segments, split_bytes;
  int64_t retries, takes, returns, host_waits;
} berth_torch_figures;

typedef struct berth_torch_run {
  void* address;
  size_t size;
  void* stream;
  const char* pool;
  bool is_small;
  bool is_paged;
} berth_torch_run;

typedef struct berth_torch_block {
  void* address;
  size_t size;
  size_t placed_size;
  void* stream;
  const char* pool;
  int device;
  bool is_live;
} berth_torch_block;

typedef struct berth_torch_ticket {
  unsigned char bytes[40];
} berth_torch_ticket;

/* A block on pages has a ticket. Any other is in an allocation that the driver can share. */
typedef struct berth_torch_shared {
  void* allocation;
  berth_torch_ticket ticket;
} berth_torch_shared;

/* A failure leaves by way of `raise`. A call that takes a block returns false if that is not Berth's. A call
   that takes a device starts its allocator, but for the first three. */
typedef struct berth_torch_allocator_calls {
  void (*start)(berth_torch_raise raise, int (*wait_for_device)(void));
  bool (*is_started)(int device);
  void (*set_share)(int device, double share_of_its_memory);

  /* A stream that `lasts` is never destroyed. */
  void* (*allocate)(size_t bytes, int device, void* stream, bool lasts);
  bool (*deallocate)(void* block);
  bool (*record_stream)(const void* block, void* stream, int streams_device);
  bool (*find)(const void* block, berth_torch_block* found);
  void (*trim)(int device);

  bool (*can_serve_pools)(int device);
  /* Makes a pool, or takes an empty one over. Returns false if that is asleep, and cannot wake just now. */
  bool (*open_pool)(int device, const char* pool);
  void (*keep_pages)(int device, const char* pool, bool keeps);
  /* Gives a pool's idle memory back, and returns whether nothing is left of the pool. */
  bool (*empty_pool)(int device, const char* pool);
  /* With an address, the block is there or the call fails. */
  void* (*allocate_in)(size_t bytes, int device, void* stream, const char* pool, void* address);
  void (*announce_capture)(int device, bool begins);

  /* Unless they are to be whole, the active and split ones are as they were last read. */
  berth_torch_figures (*figures)(int device, bool is_whole);
  berth_torch_classes (*reserved_in_pool)(int device, const char* pool);
  size_t (*largest_free)(int device);
  void (*restart_peaks)(int device);
  void (*restart_sums)(int device);
  /* Both come in the order of their addresses. */
  void (*read_layout)(int device, void* to, void (*add_run)(void* to, berth_torch_run),
                      void (*add_block)(void* to, berth_torch_block));
  /* The memory that was taken or given back since the last call, if that asked to have it logged. */
  void (*take_changes)(int device, bool logs, void* to,
                       void (*add)(void* to, berth_torch_run, bool is_taken));

  bool (*share)(const void* block, berth_torch_shared* shared);
  /* Returns what `close_ticket` takes. */
  void* (*open_ticket)(int device, berth_torch_ticket ticket, void** block);
  void (*close_ticket)(void* opened);
} berth_torch_allocator_calls;

/* NOLINTEND(modernize-*, readability-identifier-naming) */

#endif
