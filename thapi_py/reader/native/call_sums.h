/* Adds up the durations of calls, for each thread and function. */
#pragma once

#include "hash.h"
#include "table.h"

struct thread;

struct call_sums {
  struct map by_key;
  struct table totals; /* gets its rows at the end */
};

void call_sums_init(struct call_sums *);
void call_sums_free(struct call_sums *);

void call_sums_add(struct call_sums *, const struct thread *, uint32_t function, int64_t duration);
void call_sums_forget(struct call_sums *);
void call_sums_finish(struct call_sums *);
