/* Holds the records that belong to a whole call, which is written after them, until that call comes. */
#pragma once

#include "thread.h"

struct waiting {
  const struct output *output;
  uint64_t order, path;
  int64_t time;
  int32_t pid;
  struct row *parts;             /* those that have come meanwhile, the latest first */
  struct waiting *newer, *older; /* with the same key in core.waiting_parents */
  struct value values[];
};

void wait_for_call(struct core *, struct thread *, const struct rule *, const struct output *, int64_t time,
                   const struct value *values);

/* Gives that call the records since its start. With NULL, gives all of them no call. */
void release_waiting(struct core *, struct thread *, const struct frame *);

/* A part whose parent still waits for its call waits with it. */
void add_part(struct core *, struct matcher *, struct row *part);

/* Adds and frees the parts that have waited with a record, whose row is `parent`. */
void add_waiting_parts(struct matcher *, struct row *latest, struct row *parent);

void free_waiting(struct thread *);

/* From core.c. `waited` is NULL for the event that is being read. */
void add_record(struct core *, const struct thread *, const struct frame *, const struct output *, int64_t time,
                const struct value *values, const struct waiting *waited);
