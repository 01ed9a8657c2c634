/* The rows of core.calls and core.polls. */
#pragma once

#include "thread.h"

enum {
  CALL_ID,
  CALL_PID,
  CALL_TID,
  CALL_FUNCTION,
  CALL_START,
  CALL_DURATION,
  CALL_DEPTH,
  CALL_API_DEPTH,
  CALL_PATH,
  CALL_STACK,
  CALL_RESULT,
  CALL_COUNT, /* only folded polls have these */
  CALL_MIN,
  CALL_MAX
};

static inline void set_or_null(struct table *table, size_t column, uint64_t value, bool present) {
  if (present)
    table_set(table, column, value);
  else
    table_set_null(table, column);
}

static inline void set_call(struct table *calls, const struct thread *thread, const struct frame *frame,
                            const uint64_t *duration, const struct value *result, bool has_depth) {
  table_set(calls, CALL_ID, frame->call);
  table_set(calls, CALL_PID, thread->pid);
  table_set(calls, CALL_TID, thread->tid);
  table_set(calls, CALL_FUNCTION, frame->function);
  table_set(calls, CALL_PATH, frame->path);
  table_set(calls, CALL_STACK, frame->stack);
  table_set(calls, CALL_START, frame->start);
  set_or_null(calls, CALL_DURATION, duration ? *duration : 0, duration);
  set_or_null(calls, CALL_DEPTH, thread->depth, has_depth);
  table_set(calls, CALL_API_DEPTH, thread->api_depth);
  set_or_null(calls, CALL_RESULT, result ? result->bits : 0, result && result->present);
}

static inline uint32_t stack_of(const struct rule *rule, const struct value *values) {
  return rule->stack >= 0 && values[rule->stack].present ? values[rule->stack].bits : 0;
}
