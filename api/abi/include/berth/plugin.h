/* The plugin ABI, in C99: tables of functions that stand for a policy or a backend. berth/policy.hpp and
 * berth/backend.hpp say what each function must do, and berth/plugin.hpp makes the tables from a C++ class.
 *
 * A plugin is a shared library that defines berth_plugin_entry. All that it needs is passed to it, so it does
 * not link Berth. A function that is not marked as required may be NULL.
 *
 * Tables begin with `struct_size`, and may gain members at the end. The other structs are fixed for as long
 * as BERTH_PLUGIN_ABI is. */
#ifndef BERTH_PLUGIN_H
#define BERTH_PLUGIN_H

/* NOLINTBEGIN(modernize-*, readability-identifier-naming): this is C. */

#include <berth/berth.h>

#ifdef __cplusplus
extern "C" {
#endif

#define BERTH_PLUGIN_ABI 1

/* A status that is no failure: there is no such place, segment or answer. */
enum { BERTH_DECLINED = -1 };

/* Gives a failure its message, and returns `status`: return fail(BERTH_POLICY_FAILURE, "why"); */
typedef berth_status (*berth_fail)(berth_status status, const char* message);

/* ---- Options ---- */

enum {
  BERTH_OPTION_SIZE = 0,
  BERTH_OPTION_COUNT = 1,
  BERTH_OPTION_FLAG = 2,
  BERTH_OPTION_CHOICE = 3,
  BERTH_OPTION_TEXT = 4
};

typedef struct berth_option {
  const char* name;
  uint64_t type;
  const char* default_value; /* As a user would write it. With NULL, the option may be left unset. */
  const char* help;
  const char* const* choices; /* It ends with NULL. */
  uint64_t minimum;
} berth_option;

/* They come in the order of the table's options, and are followed by those that Berth adds. */
typedef struct berth_option_value {
  const char* name;
  uint64_t type;
  const char* text; /* NULL if it is unset. */
  uint64_t number;  /* Of a size, a count or a flag. */
} berth_option_value;

/* ---- Policies ---- */

typedef struct berth_segment {
  uint32_t id;
  size_t size;
  size_t skew; /* An offset has an alignment if offset + skew is a multiple of it. */
} berth_segment;

/* The first offset from `offset` on at which a block has `alignment`. */
static inline size_t berth_aligned_offset(const berth_segment* segment, size_t offset, size_t alignment) {
  return ((offset + segment->skew + alignment - 1) & ~(alignment - 1)) - segment->skew;
}

typedef struct berth_request {
  size_t size;
  size_t alignment;
  uint64_t stream;
  uint32_t block;
} berth_request;

typedef struct berth_placement {
  size_t size;
  size_t offset;
  uint32_t segment;
  uintptr_t cookie;
} berth_placement;

typedef struct berth_pages {
  uint32_t segment;
  size_t offset;
  size_t size;
} berth_pages;

typedef struct berth_move {
  uint32_t block;
  berth_placement from;
  berth_placement to;
} berth_move;

/* How a policy gets memory. It outlives the policy. Pass on any failure that it returns. */
typedef struct berth_source berth_source;
struct berth_source {
  size_t struct_size;
  berth_fail fail;
  size_t capacity;
  size_t alignment;
  size_t segment_alignment;
  size_t (*reserved_bytes)(const berth_source* source);
  size_t (*room)(const berth_source* source);
  /* It may decline. An `alignment` of 0 is `segment_alignment`. */
  berth_status (*acquire)(const berth_source* source, size_t bytes, size_t alignment, berth_segment* segment);
  berth_status (*release)(const berth_source* source, uint32_t segment);

  /* For a policy that needs BERTH_FEATURE_REMAP. `reserve` and `map` may decline. */
  size_t least_page;
  berth_status (*reserve)(const berth_source* source, size_t bytes, size_t page, berth_segment* segment);
  berth_status (*map)(const berth_source* source, const berth_pages* pages);
  berth_status (*unmap)(const berth_source* source, const berth_pages* pages);
  berth_status (*remap)(const berth_source* source, const berth_pages* to, const berth_pages* from);
};

enum { BERTH_MOVABLE = 0, BERTH_PINNED = 1, BERTH_FIXED = 2, BERTH_CACHED = 3 };

/* What a policy may ask about its blocks, and where it puts a plan. It lasts for the one call. */
typedef struct berth_blocks berth_blocks;
struct berth_blocks {
  size_t struct_size;
  int (*mobility)(const berth_blocks* blocks, uint32_t block);
  size_t (*alignment)(const berth_blocks* blocks, uint32_t block);
  berth_status (*for_each_cached)(const berth_blocks* blocks,
                                  void (*visit)(void* context, const berth_placement* placement),
                                  void* context);
  berth_status (*propose_move)(berth_blocks* blocks, const berth_move* move);
  /* Names a block that would have moved but for a pin. */
  berth_status (*note_pinned)(berth_blocks* blocks, uint32_t block);
};

/* It comes filled with the defaults: 0, BERTH_UNLIMITED and 1. */
typedef struct berth_policy_traits {
  size_t struct_size;
  size_t cache_up_to;
  size_t max_blocks;
  uint64_t allows_reuse;
} berth_policy_traits;

enum {
  BERTH_NEEDS_CAPACITY = 1,
  BERTH_MOVES_BLOCKS = 2, /* It then requires `begin_move` and `end_moves`. */
  BERTH_TRUSTED = 4,      /* The core does not check its places: a wrong one corrupts live blocks. */
  BERTH_USES_BACKEND_POOL = 8
};

enum { BERTH_FEATURE_COPY = 1, BERTH_FEATURE_REMAP = 2, BERTH_FEATURE_POOL = 4, BERTH_FEATURE_MAP = 8 };

typedef struct berth_policy_table {
  size_t struct_size;
  const char* name; /* Required. */
  const char* summary;
  const char* backend_kind; /* NULL is every kind. */
  const berth_option* options;
  size_t option_count;
  uint32_t flags;
  uint32_t needs; /* Features. */
  void* context;  /* For `create`. */

  /* Required. It may fail, but not decline. `options` lasts for the call. */
  berth_status (*create)(void* context, const berth_option_value* options, size_t option_count,
                         const berth_source* source, berth_policy_traits* traits, void** self);
  /* Segments that are left are released for it. */
  void (*destroy)(void* self);

  /* These two are required. Any function that gives a placement may decline. */
  berth_status (*place)(void* self, const berth_request* request, berth_placement* placement);
  berth_status (*release)(void* self, const berth_placement* placement);

  berth_status (*grow)(void* self, const berth_request* request, berth_placement* placement);
  berth_status (*trim)(void* self, size_t bytes);
  berth_status (*resize)(void* self, const berth_placement* placement, size_t size, berth_placement* resized);
  berth_status (*largest_free)(void* self, const berth_blocks* blocks, size_t* bytes);

  berth_status (*plan_compaction)(void* self, berth_blocks* blocks);
  berth_status (*plan_hole)(void* self, const berth_request* request, berth_blocks* blocks);
  berth_status (*begin_move)(void* self, const berth_move* move, berth_placement* placement);
  berth_status (*end_moves)(void* self, const berth_move* moves, size_t count, size_t copied);

  berth_status (*verify)(void* self, const berth_placement* held, size_t count);
} berth_policy_table;

/* ---- Backends. Their functions must be thread-safe, and get NULL for the default stream. ---- */

typedef struct berth_location {
  void* segment;
  size_t offset;
} berth_location;

typedef struct berth_backend_table {
  size_t struct_size;
  const char* name; /* Required. */
  const char* summary;
  const berth_option* options;
  size_t option_count;
  void* context; /* For `create`. */

  /* `traits` comes filled as for host memory, with the name as its kind. `fail` may be kept. */
  berth_status (*create)(void* context, const berth_option_value* options, size_t option_count,
                         berth_fail fail, berth_backend_traits* traits, void** self);
  /* It is called once the backend and all its fences have ended. */
  void (*destroy)(void* self);

  /* These two are required. `allocate` declines if there is no memory. */
  berth_status (*allocate)(void* self, size_t bytes, size_t alignment, void** segment);
  berth_status (*deallocate)(void* self, void* segment, size_t bytes, berth_stream stream);

  /* All four or none. Without them only memory that the host can reach is copied. */
  berth_status (*copy)(void* self, berth_location to, berth_location from, size_t bytes, berth_stream stream);
  berth_status (*fill)(void* self, berth_location to, unsigned char value, size_t bytes, berth_stream stream);
  berth_status (*write)(void* self, berth_location to, const void* from, size_t bytes, berth_stream stream);
  berth_status (*read)(void* self, void* to, berth_location from, size_t bytes, berth_stream stream);

  /* All five or none. With them the backend is asynchronous. */
  berth_status (*record_fence)(void* self, berth_stream stream, void** fence);
  berth_status (*fence_is_reached)(void* self, void* fence, int* is_reached);
  berth_status (*fence_hold_back)(void* self, void* fence, berth_stream stream);
  berth_status (*fence_wait)(void* self, void* fence);
  void (*destroy_fence)(void* self, void* fence);
  /* For a driver that gives a destroyed stream's handle to another. The default stream's id is 0. */
  berth_status (*stream_id)(void* self, berth_stream stream, uint64_t* id);

  /* Both or neither. With them a block is an object, and no address. */
  berth_status (*open_block)(void* self, berth_location location, size_t bytes, void** block);
  void (*close_block)(void* self, void* block);

  /* Both or neither. With them `berth check` uses several streams. */
  berth_status (*create_stream)(void* self, berth_stream* stream);
  void (*destroy_stream)(void* self, berth_stream stream);

  /* All four or none. With them the backend has pages, and `create` must set `least_page` in its traits.
   * A range starts at a multiple of `page`, and is the `segment` of its locations. Pages are mapped and
   * unmapped in any whole multiples of that. `reserve_range` and `map_pages` decline if there are no
   * addresses or no memory, and the second then maps none. A range is released with no page mapped. */
  berth_status (*reserve_range)(void* self, size_t bytes, size_t page, void** range);
  void (*release_range)(void* self, void* range, size_t bytes);
  berth_status (*map_pages)(void* self, berth_location start, size_t bytes);
  /* Work that is already enqueued on `stream` may still be using the pages. */
  berth_status (*unmap_pages)(void* self, berth_location start, size_t bytes, berth_stream stream);
  /* Takes mapped pages, which no work is using, to addresses that have none, with their contents. If it
   * declines or fails, nothing has changed. Without it, pages are unmapped and mapped anew, and `reallocate`
   * copies. */
  berth_status (*move_pages)(void* self, berth_location to, berth_location from, size_t bytes);
} berth_backend_table;

/* ---- Plugins ---- */

typedef struct berth_plugin berth_plugin;
struct berth_plugin {
  size_t struct_size;
  uint64_t abi; /* BERTH_PLUGIN_ABI */
  /* Each list ends with NULL, or is NULL. */
  const berth_policy_table* const* policies;
  const berth_backend_table* const* backends;
  /* Called when nothing uses the tables any more, before the library is unloaded. */
  void (*release)(const berth_plugin* plugin);
};

#pragma GCC visibility push(default)
/* A plugin defines this. It is called once for each time that the plugin is loaded. */
const berth_plugin* berth_plugin_entry(void);

/* Adds a program's own tables to the default registry, as if they were a plugin's. */
berth_status berth_add_plugin(const berth_plugin* plugin);
#pragma GCC visibility pop

#ifdef __cplusplus
}
#endif

/* NOLINTEND(modernize-*, readability-identifier-naming) */

#endif
