/* Folds a thread's run of fruitless polls into one event for each function and stack. For the generated wrappers. */
#pragma once

#include "runtime.h"

enum { THAPI_POLL_ARGUMENTS = 6 };

/* The fields of a `_polls` event. */
struct thapi_polls {
  uint64_t start, end, count, total, min, max;
  uint64_t gap, gap_end; /* the longest time since the thread's previous poll of that API, and when it ended */
  int32_t result;
  uint32_t stack;
};

/* A function that can poll. */
struct thapi_poller {
  char name[48]; /* that of its events, less their endings */
  unsigned api;  /* the number of its bit */
  void (*write_polls)(const struct thapi_polls *);
  void (*write_entry)(uint64_t start, const uint64_t *arguments, uint32_t stack);
};

/* After a fruitless poll that was written as any call is. The next one may be held back. */
THAPI_PUBLIC void thapi_polled(const struct thapi_poller *);

/* In place of a poll's entry, whose fields are `arguments`. Returns its start, or zero if it cannot be held back. The
 * entry is written after all if the thread writes any event before thapi_fold_poll, such as the poll's exit. */
THAPI_PUBLIC uint64_t thapi_hold_poll(const struct thapi_poller *, const uint64_t arguments[THAPI_POLL_ARGUMENTS],
                                      uint32_t stack);

/* In place of the exit of a held poll that was fruitless. Returns false if it is no longer held. */
THAPI_PUBLIC bool thapi_fold_poll(uint64_t start, int32_t result);

/* For write_entry, just ahead of the event. */
THAPI_PUBLIC void thapi_write_began(uint64_t start);

/* In records.c. */
void write_polling(void);

/* For fork: what is held is the parent's to write. */
void forget_polls_in_child(void);
