/* Notes when a process comes back to an API after a time in which none of its threads was inside it. Only the functions
 * whose rules `attend` count. */
#pragma once

#include "hash.h"
#include "table.h"

struct presence {
  int32_t pid;
  uint32_t open_calls, open_runs; /* the second are runs of polls that have not been written yet */
  int64_t last_run;               /* when the latest of those began */
  int64_t left, polled;           /* when it was last inside a call, and inside one of some folded polls */
};

struct presences {
  struct map by_pid;
  struct table returns; /* a row for each call that ended an absence */
};

void presences_init(struct presences *);
void presences_free(struct presences *);

/* NULL without memory. */
struct presence *presence_of(struct presences *, int32_t pid);

void presence_enter(struct presences *, struct presence *, uint64_t call, int64_t time);

/* Folded polls that lasted until `end`. The longest gap before one of them ended at `gap_end`. */
void presence_poll(struct presences *, struct presence *, uint64_t call, uint64_t gap, int64_t gap_end, int64_t end);

static inline void presence_leave(struct presence *self, int64_t time) {
  self->open_calls--;
  self->left = time;
}
