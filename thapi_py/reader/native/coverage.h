/* Measures the time in which at least one of a rank's threads is inside a call. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "hash.h"
#include "spans.h"

struct coverage {
  uint32_t open_calls;
  int64_t open_since, latest;
  struct span *spans; /* disjoint, and in order */
  size_t count, capacity;
};

/* In order of `end`. Returns false without memory. */
bool cover(struct coverage *, int64_t start, int64_t end);

/* For a span that other threads' later ones may have overtaken. Their overlap is then estimated. */
bool cover_late(struct coverage *, int64_t start, int64_t end);

static inline void coverage_enter(struct coverage *self, int64_t time) {
  if (!self->open_calls++)
    self->open_since = time;
}

static inline bool coverage_leave(struct coverage *self) {
  return --self->open_calls || cover(self, self->open_since, self->latest);
}

/* Zero-initialise. */
struct coverages {
  struct map by_rank; /* processes that have no rank share one */
  struct map by_pid;  /* of those that have a rank */
};

/* Both return the process's coverage, or NULL without memory. A process keeps the first rank that it is given. */
struct coverage *coverage_of_process(struct coverages *, uint32_t pid);
struct coverage *coverage_set_rank(struct coverages *, uint32_t pid, uint64_t rank);

/* The time inside calls, added up over the ranks that had any, and how many those are. */
uint64_t covered_time(const struct coverages *, size_t *ranks);

/* For cuts. A call that is open counts as far as it has come. Without memory they return NULL or false. */
struct stored_span *coverages_store(struct coverages *, int64_t now, size_t *count);
void coverages_forget(struct coverages *);
bool coverages_restore(struct coverages *, const struct stored_span *);

void coverages_free(struct coverages *);
