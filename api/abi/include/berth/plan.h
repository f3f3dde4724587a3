/* The solver of berth/plan.hpp, in C99. The conventions are those of berth/berth.h. */
#ifndef BERTH_PLAN_H
#define BERTH_PLAN_H

/* NOLINTBEGIN(modernize-*, readability-identifier-naming): this is C. */

#include <berth/berth.h>

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

typedef struct berth_plan_buffer {
  size_t struct_size;
  uint64_t lower;
  uint64_t upper;
  size_t size;
  size_t alignment; /* 0 is 1. */
} berth_plan_buffer;

/* Returns 0 to end the search. */
typedef int (*berth_plan_progress)(void* context, size_t capacity_bytes, size_t lower_bound_bytes);

enum { BERTH_PLAN_NO_SEARCH = 1 };

typedef struct berth_plan_options {
  size_t struct_size;
  size_t capacity;        /* 0 is none. */
  uint64_t time_limit_ms; /* 0 is 10 seconds. */
  uint64_t flags;         /* BERTH_PLAN_NO_SEARCH: one quick pass only. */
  berth_plan_progress progress;
  void* context;
} berth_plan_options;

/* The numbers of berth::PlanOutcome. */
enum {
  BERTH_PLAN_OPTIMAL = 0,
  BERTH_PLAN_FITS = 1,
  BERTH_PLAN_BEST_FOUND = 2,
  BERTH_PLAN_NOT_FOUND = 3,
  BERTH_PLAN_CANNOT_FIT = 4
};

typedef struct berth_plan_result {
  size_t struct_size;
  size_t capacity_bytes;
  size_t lower_bound_bytes;
  int64_t outcome;
} berth_plan_result;

/* Writes `count` offsets. A plan that is over the capacity is no failure: see the result's `outcome`. */
berth_status berth_make_plan(const berth_plan_buffer* buffers, size_t count,
                             const berth_plan_options* options, size_t* offsets, berth_plan_result* result);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif

/* NOLINTEND(modernize-*, readability-identifier-naming) */

#endif
