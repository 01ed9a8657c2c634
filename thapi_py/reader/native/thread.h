/* What the core keeps of each thread. */
#pragma once

#include "core.h"

struct frame {
  uint64_t call, path;
  int64_t start;
  uint32_t function, stack;
  uint32_t present; /* a bit per saved value */
  bool covers, attends;
  uint64_t saved[MOST_SAVED];
};

struct thread {
  int32_t pid, tid;
  uint32_t number;
  uint64_t path;
  int64_t began;     /* of its next entry, or 0 */
  int64_t polls_end; /* of its last row of folded polls */
  bool attended;     /* its last call did */
  bool is_polling;   /* it is in a run of polls that attend, which has not been written yet */
  struct coverage *coverage;
  struct presence *presence;
  uint32_t depth, capacity;
  uint32_t api_depth; /* its open calls that cover */
  struct frame *frames;
  struct waiting **waiting; /* in order */
  size_t waiting_count, waiting_capacity;
};
