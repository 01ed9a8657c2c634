/* Spreads a track's slices over lanes. Perfetto sorts beginnings and ends by time, ties in order of
 * arrival, and pairs them on a stack: slices that merely overlap on one lane would swap their ends. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct span {
  int64_t start, end;
};

struct lane {
  uint64_t uuid;      /* 0 until the caller gives it one */
  struct span *spans; /* the outermost slices, in order */
  size_t count, capacity;
};

struct track {
  struct lane *lanes;
  size_t count, capacity;
};

/* A lane that can take the slice, or a new one, until the next call; NULL without memory. With `nests`, a slice may
 * enclose earlier ones, so they should come in order of their ends; without, in order of their starts. */
struct lane *track_place(struct track *, struct span, bool nests);

/* For what cannot overlap. */
struct lane *track_first_lane(struct track *);

void track_free(void *track);
