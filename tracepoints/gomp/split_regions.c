/* Records the regions of programs built before gcc 4.9, each as one call.
 *
 * There a function such as GOMP_parallel_start starts the workers and returns. The master then runs the body itself,
 * and calls GOMP_parallel_end. */
#include "lttng_ust_gomp_teams.h"

#include "tracer.h"

enum { DEEPEST = 16 };

static __thread struct region {
  struct team team;
  uint64_t start;
  uint32_t function, stack;
} regions[DEEPEST];

static __thread unsigned depth;

/* Returns libgomp's function. */
static void *open_region(void **body, void **data) {
  const struct thapi_binding *binding = thapi_thread.binding;
  if (depth++ < DEEPEST) {
    struct region *region = &regions[depth - 1];
    bool was_silent = thapi_begin_recording();
    region->stack = thapi_stack();
    region->start = thapi_begin_whole_call();
    region->function = binding->index;
    begin_team(&region->team, body, data);
    thapi_thread.silent = was_silent;
  }
  return binding->real;
}

void start_region(void *fn, void *data, unsigned num_threads) {
  __typeof__(start_region) *real = open_region(&fn, &data);
  real(fn, data, num_threads);
}

void start_sections(void *fn, void *data, unsigned num_threads, unsigned count) {
  __typeof__(start_sections) *real = open_region(&fn, &data);
  real(fn, data, num_threads, count);
}

void start_loop(void *fn, void *data, unsigned num_threads, long start, long end, long incr, long chunk_size) {
  __typeof__(start_loop) *real = open_region(&fn, &data);
  real(fn, data, num_threads, start, end, incr, chunk_size);
}

void start_runtime_loop(void *fn, void *data, unsigned num_threads, long start, long end, long incr) {
  __typeof__(start_runtime_loop) *real = open_region(&fn, &data);
  real(fn, data, num_threads, start, end, incr);
}

static void write_call(const struct region *region) {
#define WRITE_CALL(name) \
  case index_of_##name: THAPI_WRITE(lttng_ust_gomp_teams, name##_call, region->start, region->stack); break;
  thapi_update_region();
  switch (region->function) { SPLIT_REGIONS(WRITE_CALL) }
}

/* The region stays open meanwhile, since a task may start another. */
void end_region(void) {
  __typeof__(end_region) *real = thapi_thread.binding->real;
  const struct region *region = depth && depth <= DEEPEST ? &regions[depth - 1] : NULL;
  if (region)
    reach_barrier(&region->team);
  real();
  if (region && region->team.id) {
    end_team(&region->team);
    write_call(region);
  }
  if (depth)
    depth--;
}
