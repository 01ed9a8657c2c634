/* What the wrappers of libgomp's entry points call. */
#pragma once

#include "api.h"
#include "runtime.h"

/* ---- teams.c */

/* Takes the place of a region's data. It must stay where it is until the region ends. */
struct team {
  void *reductions; /* GOMP_parallel_reductions reads the first word of the data */
  void (*body)(void *);
  void *data;
  uint64_t id; /* zero if the region is not recorded */
};

/* Replaces the region's body and data, so that each thread says when it has done its share. */
void begin_team(struct team *team, void **body, void **data);

/* This thread begins to wait for the rest of the team. */
void reach_barrier(const struct team *team);

/* Called by the master, once libgomp has ended the region. */
void end_team(const struct team *team);

/* ---- split_regions.c */

void start_region(void *fn, void *data, unsigned num_threads);
void start_sections(void *fn, void *data, unsigned num_threads, unsigned count);
void start_loop(void *fn, void *data, unsigned num_threads, long start, long end, long incr, long chunk_size);
void start_runtime_loop(void *fn, void *data, unsigned num_threads, long start, long end, long incr);
void end_region(void);
