/* Berth's C API, in C99. It mirrors the C++ one, whose headers say what each call does.
 *
 * Every function is thread-safe, and no exception leaves one. A failure is a status other than BERTH_OK; it
 * changes nothing, sets to NULL any pointer that the call was only to give (and not to replace), and leaves a
 * message for berth_last_error.
 *
 * A struct that begins with `struct_size` may gain members at its end, and a program keeps working with a
 * later library without being compiled again. Start each one with BERTH_STRUCT. Zero is every member's
 * default, and NULL stands for options that are all zero. */
#ifndef BERTH_BERTH_H
#define BERTH_BERTH_H

/* NOLINTBEGIN(modernize-*, readability-identifier-naming): this is C. */

#include <stddef.h>
#include <stdint.h>

/* As in: berth_stats stats = BERTH_STRUCT(berth_stats); */
#ifdef __cplusplus
#define BERTH_STRUCT(type)                  \
  [] {                                      \
    type berth_fresh{};                     \
    berth_fresh.struct_size = sizeof(type); \
    return berth_fresh;                     \
  }()
extern "C" {
#else
#define BERTH_STRUCT(type) \
  { .struct_size = sizeof(type) }
#endif
#pragma GCC visibility push(default)

/* ---- Failures ---- */

typedef int berth_status;

/* The numbers of berth::ErrorCode. They never change. */
enum {
  BERTH_OK = 0,
  BERTH_OUT_OF_MEMORY = 1,
  BERTH_FOREIGN_POINTER = 10,
  BERTH_INTERIOR_POINTER = 11,
  BERTH_BOUND_POINTER = 12,
  BERTH_ALREADY_FREE = 13,
  BERTH_ALREADY_BOUND = 14,
  BERTH_HANDLE_NOT_EMPTY = 15,
  BERTH_BLOCK_PINNED = 16,
  BERTH_FOREIGN_HANDLE = 17,
  BERTH_SIZE_OVERFLOW = 18,
  BERTH_BAD_ALIGNMENT = 19,
  BERTH_LEAK = 20,
  BERTH_POOL_ASLEEP = 21,
  BERTH_OVERRUN = 30,
  BERTH_WRITE_AFTER_FREE = 31,
  BERTH_INVALID_ARGUMENT = 40,
  BERTH_INVALID_SPEC = 41,
  BERTH_UNKNOWN_BACKEND = 42,
  BERTH_UNKNOWN_POLICY = 43,
  BERTH_NAME_TAKEN = 44,
  BERTH_UNSUPPORTED = 45,
  BERTH_UNAVAILABLE = 46,
  BERTH_BEING_EDITED = 47,
  BERTH_PLUGIN_NOT_FOUND = 48,
  BERTH_PLUGIN_INVALID = 49,
  BERTH_PLUGIN_VERSION = 50,
  BERTH_POLICY_FAILURE = 60,
  BERTH_BACKEND_FAILURE = 61,
  BERTH_DEVICE_LOST = 62,
  BERTH_FORKED = 63,
  BERTH_CAPTURE_UNSUPPORTED = 64,
  BERTH_FILE_FAILURE = 65,
  BERTH_CALLBACK_FAILURE = 66,
};

/* Such as "already_free". */
const char* berth_status_name(berth_status status);
/* Describes this thread's latest failure. It is never NULL, and is good until the thread's next call. */
const char* berth_last_error(void);
/* That failure's CUresult or cl_int, or 0. */
int berth_last_driver_code(void);
/* Such as "1.2.3". */
const char* berth_version(void);

/* ---- Allocators ---- */

typedef struct berth_allocator berth_allocator;

/* A CUstream, cudaStream_t or cl_command_queue. NULL names none: the default stream is used, and a call that
 * gives an address waits until the host may use it too. BERTH_DEFAULT_STREAM spares that wait. */
typedef void* berth_stream;
#define BERTH_DEFAULT_STREAM ((berth_stream)(intptr_t)-1)

#define BERTH_UNLIMITED SIZE_MAX

/* From specs such as "cuda:0" and "compacting:capacity=8GiB". */
berth_status berth_make_allocator(const char* backend, const char* policy, berth_allocator** allocator);

typedef struct berth_region {
  size_t struct_size;
  void* base;
  size_t size;
  /* Called once, when the allocator and its handles have ended, unless making it failed. NULL: borrowed. */
  void (*deleter)(void* context, void* base);
  void* context;
  size_t alignment; /* The least of any block. 0 is 64. */
} berth_region;

/* Over the caller's host memory. For other memory, add a backend: see berth/plugin.h. */
berth_status berth_make_allocator_on_region(const berth_region* region, const char* policy,
                                            berth_allocator** allocator);
/* On the context and device of a cl_command_queue, which is the default stream. */
berth_status berth_make_allocator_on_queue(berth_stream queue, const char* policy,
                                           berth_allocator** allocator);

/* Each berth_allocator* that a call gives is one reference. Handles and pins do not need one. */
berth_allocator* berth_allocator_retain(berth_allocator* allocator);
void berth_allocator_release(berth_allocator* allocator);
/* Two references to one allocator need not be the same pointer. */
int berth_allocator_equal(const berth_allocator* one, const berth_allocator* other);

berth_status berth_default_allocator(const char* backend, berth_allocator** allocator);
/* It takes a reference of its own. NULL goes back to one made from the environment. */
berth_status berth_set_default_allocator(const char* backend, berth_allocator* allocator);

berth_status berth_load_plugin(const char* path);

/* ---- Raw blocks ---- */

enum { BERTH_ZEROED = 1 };

typedef struct berth_allocate_options {
  size_t struct_size;
  size_t alignment;
  berth_stream stream;
  uint64_t flags;   /* BERTH_ZEROED */
  const char* pool; /* "" is the default pool. With NULL, the thread's scope decides. */
  size_t reserve;   /* The most that berth_try_resize may make of the block. */
  uintptr_t user_word;
} berth_allocate_options;

berth_status berth_allocate(berth_allocator* allocator, size_t bytes, const berth_allocate_options* options,
                            void** block);
/* NULL on any failure. For want of memory it leaves no message, and so is quicker to fail. */
void* berth_try_allocate(berth_allocator* allocator, size_t bytes, const berth_allocate_options* options);
/* Replaces `*block`. After a failure that is as it was, and intact. */
berth_status berth_reallocate(berth_allocator* allocator, void** block, size_t bytes,
                              const berth_allocate_options* options);
/* Sets `*is_resized` to whether the block has its new size, where it stands. */
berth_status berth_try_resize(berth_allocator* allocator, void* block, size_t bytes, int* is_resized);
/* If it could not free the block, the error handler hears of that too. What check=on finds goes there alone.
 */
berth_status berth_deallocate(berth_allocator* allocator, void* block);
int berth_owns(const berth_allocator* allocator, const void* block);
berth_status berth_size_of(const berth_allocator* allocator, const void* block, size_t* bytes);
/* A word of the caller's, which a live block carries wherever it moves, and which observers see. */
berth_status berth_user_word(const berth_allocator* allocator, const void* block, uintptr_t* word);
berth_status berth_set_user_word(berth_allocator* allocator, const void* block, uintptr_t word);

/* ---- Handles, pins and references ---- */

/* NULL is the empty handle, and acts as a block of zero bytes. */
typedef struct berth_handle berth_handle;

berth_status berth_make_handle(berth_allocator* allocator, size_t bytes,
                               const berth_allocate_options* options, berth_handle** handle);
/* `*handle` must be NULL. */
berth_status berth_bind(berth_allocator* allocator, void* block, berth_handle** handle);
/* These two set `*handle` to NULL, unless they fail. */
berth_status berth_unbind(berth_allocator* allocator, berth_handle** handle, void** block);
berth_status berth_unbind_and_deallocate(berth_allocator* allocator, berth_handle** handle);
int berth_is_bound(const berth_allocator* allocator, const berth_handle* handle);
int berth_is_bound_at(const berth_allocator* allocator, const void* block, const berth_handle* handle);

/* Frees the block, now or with its last pin. */
void berth_handle_free(berth_handle* handle);
size_t berth_handle_size(const berth_handle* handle);
/* For single-threaded use: it is good until the allocator's next call. */
berth_status berth_handle_address(const berth_handle* handle, void** address);
berth_status berth_handle_deep_copy(const berth_handle* handle, berth_stream stream, berth_handle** copy);
/* Replaces `*handle` by one of `allocator`'s, with the same contents and references. */
berth_status berth_handle_migrate(berth_handle** handle, berth_allocator* allocator, berth_stream stream);

typedef int berth_access;
enum { BERTH_READ_WRITE = 0, BERTH_READ = 1 };

/* It may be moved, but not used twice. It is empty while `address` is NULL. */
typedef struct berth_pin {
  size_t struct_size;
  void* address;
  size_t size;
  void* internal[2];
} berth_pin;

/* `pin` must be empty. */
berth_status berth_handle_pin(const berth_handle* handle, berth_stream stream, berth_access access,
                              berth_pin* pin);
/* Leaves `pin` empty if another thread is moving the block. */
berth_status berth_handle_try_pin(const berth_handle* handle, berth_stream stream, berth_access access,
                                  berth_pin* pin);
/* Leaves it empty. An empty pin may be dropped too. */
void berth_unpin(berth_pin* pin);
berth_status berth_pin_region(const berth_pin* pin, void** segment, size_t* offset);

typedef struct berth_pin_request {
  size_t struct_size;
  const berth_handle* handle;
  int64_t access; /* A berth_access. */
  berth_pin* pin; /* It must be empty. */
} berth_pin_request;

/* Fills the pins of all `count` requests, or none. */
berth_status berth_pin_all(const berth_pin_request* requests, size_t count, berth_stream stream);

/* These three matter under a policy that spills blocks. */

typedef int berth_hint;
enum { BERTH_HINT_NONE = 0, BERTH_HINT_COLD = 1, BERTH_HINT_KEEP_RESIDENT = 2 };

int berth_handle_is_resident(const berth_handle* handle);
berth_status berth_handle_prefetch(const berth_handle* handle);
berth_status berth_handle_hint(const berth_handle* handle, berth_hint hint);

typedef struct berth_reference berth_reference;

berth_status berth_make_reference(const berth_handle* handle, berth_reference** reference);
void berth_reference_free(berth_reference* reference);
int berth_reference_expired(const berth_reference* reference);
/* Leaves `pin` empty if the reference has expired. */
berth_status berth_reference_pin(const berth_reference* reference, berth_stream stream, berth_access access,
                                 berth_pin* pin);

/* ---- Pools ---- */

typedef struct berth_pool_scope berth_pool_scope;

/* With neither, the pool's mark stays as it was. */
enum { BERTH_KEEP_PAGES = 1, BERTH_SHARE_PAGES = 2 };

/* Sends this thread's allocations to a pool, until berth_leave_pool. The scope keeps the allocator alive. */
berth_status berth_enter_pool(berth_allocator* allocator, const char* name, uint64_t flags,
                              berth_pool_scope** scope);
void berth_leave_pool(berth_pool_scope* scope);

enum { BERTH_DISCARD = 1 };

typedef struct berth_sleep_options {
  size_t struct_size;
  uint64_t flags; /* BERTH_DISCARD: nothing is saved, and the blocks wake as zeros. */
  const char* tiers;
  const char* dir;
} berth_sleep_options;

enum { BERTH_KEEP_SPACE = 1 };

typedef struct berth_wake_options {
  size_t struct_size;
  uint64_t flags; /* BERTH_KEEP_SPACE */
} berth_wake_options;

/* A `count` of 0 means all the named pools. `bytes` gets the memory that was given back or taken, and may be
 * NULL. */
berth_status berth_sleep(berth_allocator* allocator, const char* const* pools, size_t count,
                         const berth_sleep_options* options, size_t* bytes);
berth_status berth_wake(berth_allocator* allocator, const char* const* pools, size_t count,
                        const berth_wake_options* options, size_t* bytes);

typedef struct berth_pool_stats {
  size_t struct_size;
  uint64_t asleep;
  uint64_t keeps_pages;
  size_t live_bytes;
  size_t reserved_bytes;
  size_t live_blocks;
  size_t peak_live_bytes;
  size_t peak_reserved_bytes;
} berth_pool_stats;

berth_status berth_get_pool_stats(const berth_allocator* allocator, const char* name,
                                  berth_pool_stats* stats);

/* ---- Copies ---- */

/* One end of a copy. Set `handle`; or `pin`; or `allocator` and its raw block as `memory`; or `memory` alone
 * for the host's own. */
typedef struct berth_span {
  size_t struct_size;
  const berth_handle* handle;
  const berth_pin* pin;
  berth_allocator* allocator;
  const void* memory;
  size_t offset;
  /* With `allocator`: `memory` is not its block, but comes from outside Berth and is of its backend's kind.
   */
  uint64_t is_outside;
} berth_span;

typedef struct berth_completion berth_completion;

/* Copies between any two places, after the work on `stream`. With NULL for `completion`, it waits for the
 * copy if the host can touch either end. */
berth_status berth_copy(const berth_span* to, const berth_span* from, size_t bytes, berth_stream stream,
                        berth_completion** completion);
berth_status berth_completion_is_done(berth_completion* completion, int* is_done);
berth_status berth_completion_wait(berth_completion* completion);
berth_status berth_completion_hold_back(berth_completion* completion, berth_stream stream);
/* It waits if the host can touch either end, unless the completion is detached. */
void berth_completion_free(berth_completion* completion);
void berth_completion_detach(berth_completion* completion);

/* ---- Upkeep ---- */

enum { BERTH_MOVE_NOTHING = 1 };

typedef struct berth_rebalance_options {
  size_t struct_size;
  size_t max_bytes; /* 0 is no limit. */
  berth_stream stream;
  uint64_t flags; /* BERTH_MOVE_NOTHING: only find out whether it is `complete`. */
  size_t free_bytes;
} berth_rebalance_options;

typedef struct berth_rebalance_result {
  size_t struct_size;
  size_t moved_bytes;
  size_t moved_blocks;
  size_t skipped_pinned;
  size_t cancelled_moves;
  uint64_t complete;
  size_t freed_bytes;
} berth_rebalance_result;

/* `result` and `released_bytes` may be NULL. */
berth_status berth_rebalance(berth_allocator* allocator, const berth_rebalance_options* options,
                             berth_rebalance_result* result);
berth_status berth_trim(berth_allocator* allocator, size_t keep_bytes, size_t* released_bytes);
berth_status berth_mark_step(berth_allocator* allocator);

berth_status berth_record_stream(berth_allocator* allocator, const void* block, berth_stream stream);
berth_status berth_attach_stream(berth_allocator* allocator, berth_stream stream);
berth_status berth_detach_stream(berth_allocator* allocator, berth_stream stream);
/* Waits on the host for the work so far on `stream`. */
berth_status berth_synchronize(berth_allocator* allocator, berth_stream stream);

/* ---- Seeing inside ---- */

typedef struct berth_stats {
  size_t struct_size;
  size_t live_bytes;
  size_t reserved_bytes;
  size_t live_blocks;
  size_t peak_live_bytes;
  size_t peak_reserved_bytes;
  size_t largest_free_bytes;
  uint64_t moved_bytes;
  uint64_t backend_calls;
  uint64_t misuses;
  uint64_t remapped_bytes;
  uint64_t spilled_bytes;
  uint64_t restored_bytes;
  size_t nonresident_bytes;
  uint64_t planned_allocations;
  uint64_t unplanned_allocations;
  uint64_t driver_calls;
  uint64_t host_waits;
  uint64_t copied_bytes;
} berth_stats;

berth_status berth_get_stats(const berth_allocator* allocator, berth_stats* stats);
/* Two of those, at almost no cost. */
size_t berth_live_bytes(const berth_allocator* allocator);
size_t berth_reserved_bytes(const berth_allocator* allocator);
berth_status berth_reset_peaks(berth_allocator* allocator);
size_t berth_available(const berth_allocator* allocator);

enum {
  BERTH_HOST_ACCESSIBLE = 1,
  BERTH_OVERLAPPING_COPIES = 2,
  BERTH_SURVIVES_FORK = 4,
  BERTH_HOLDS_BYTES = 8
};

typedef struct berth_backend_traits {
  size_t struct_size;
  const char* kind;
  size_t alignment;
  size_t segment_alignment;
  size_t max_segment_bytes;
  size_t total_bytes;
  uint64_t flags; /* Of the four above. */
  int64_t device;
  size_t least_page; /* 0 if it has no pages. */
} berth_backend_traits;

/* `kind` lasts as long as the allocator. */
berth_status berth_get_backend_traits(const berth_allocator* allocator, berth_backend_traits* traits);

/* Free the result with berth_text_free. */
berth_status berth_snapshot_text(const berth_allocator* allocator, char** text);
berth_status berth_snapshot_json(const berth_allocator* allocator, char** json);
void berth_text_free(char* text);

/* ---- Callbacks. They run unlocked, and may call the allocator. NULL removes one. ---- */

/* Other threads may still be in a callback once it is removed. This is called when none can be any more, or
 * at once if the call that it was given to keeps no callback. It may be NULL. */
typedef void (*berth_context_release)(void* context);

typedef struct berth_pressure {
  size_t struct_size;
  size_t requested_bytes;
  berth_stream stream;
  size_t earlier_calls;
} berth_pressure;

/* Returns other than 0 to have the request tried again. */
typedef int (*berth_pressure_callback)(void* context, const berth_pressure* pressure);
typedef void (*berth_error_handler)(void* context, berth_status status, const char* message);

berth_status berth_set_pressure_callback(berth_allocator* allocator, berth_pressure_callback callback,
                                         void* context, berth_context_release release);
berth_status berth_set_error_handler(berth_allocator* allocator, berth_error_handler handler, void* context,
                                     berth_context_release release);

enum { BERTH_EVENT_ALLOCATE = 1, BERTH_EVENT_FREE = 2, BERTH_EVENT_MOVE = 3, BERTH_EVENT_OUT_OF_MEMORY = 4 };

typedef struct berth_event {
  size_t struct_size;
  uint32_t kind; /* Ignore any that you do not know. */
  uint32_t block;
  void* address;
  size_t bytes;
  void* old_address;
  berth_stream stream;
  size_t live_bytes;
  size_t reserved_bytes;
  uint64_t sequence;
  const char* message; /* For BERTH_EVENT_OUT_OF_MEMORY, which has no block, address or sequence. */
  uintptr_t user_word;
} berth_event;

typedef void (*berth_observer)(void* context, const berth_event* event);

berth_status berth_add_observer(berth_allocator* allocator, berth_observer observer, void* context,
                                berth_context_release release);
berth_status berth_remove_observer(berth_allocator* allocator, berth_observer observer, void* context);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif

/* NOLINTEND(modernize-*, readability-identifier-naming) */

#endif
