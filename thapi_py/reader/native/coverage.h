/* Measures the time in which at least one of a rank's threads is inside a call. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct coverage {
  uint32_t open_calls;
  int64_t open_since, latest;
  struct span *spans; /* disjoint, and in order */
  size_t count, capacity;
};

/* In order of `end`. Returns false without memory. */
bool cover(struct coverage *, int64_t start, int64_t end);

static inline void coverage_enter(struct coverage *self, int64_t time) {
  if (!self->open_calls++)
    self->open_since = time;
}

static inline bool coverage_leave(struct coverage *self) {
  return --self->open_calls || cover(self, self->open_since, self->latest);
}

uint64_t covered_time(const struct coverage *);
void coverage_free(void *);
