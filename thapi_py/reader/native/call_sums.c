/* Adds up the durations of calls. call_sums.h has the interface. */
#include "call_sums.h"

#include <stdlib.h>

#include "thread.h"

struct sum {
  const struct thread *thread;
  uint32_t function;
  int64_t count, total, min, max;
};

void call_sums_init(struct call_sums *self) {
  static const char *const names[] = {"pid", "tid", "function", "count", "total", "min", "max"};
  for (size_t i = 0; i < sizeof names / sizeof *names; i++)
    table_add_column(&self->totals, names[i], "iiIllll"[i]);
}

void call_sums_free(struct call_sums *self) {
  table_free(&self->totals);
  map_free(&self->by_key, free);
}

static __attribute__((noinline)) struct sum *new_sum(struct call_sums *self, uint64_t key, const struct thread *thread,
                                                     uint32_t function) {
  struct sum *sum = malloc(sizeof *sum);
  if (!sum || !map_add(&self->by_key, key, sum)) {
    self->totals.failed = true;
    return free(sum), NULL;
  }
  *sum = (struct sum){thread, function, .min = INT64_MAX, .max = INT64_MIN};
  return sum;
}

void call_sums_add(struct call_sums *self, const struct thread *thread, uint32_t function, int64_t duration) {
  uint64_t key = (uint64_t)thread->number << 32 | function;
  struct sum *sum = map_get(&self->by_key, key);
  if (!sum && !(sum = new_sum(self, key, thread, function)))
    return;
  sum->count++;
  sum->total = (uint64_t)sum->total + duration;
  sum->min = duration < sum->min ? duration : sum->min;
  sum->max = duration > sum->max ? duration : sum->max;
}

void call_sums_forget(struct call_sums *self) { map_free(&self->by_key, free); }

void call_sums_finish(struct call_sums *self) {
  for (size_t i = 0; i < self->by_key.capacity; i++) {
    const struct sum *sum = self->by_key.slots[i].value;
    if (sum)
      table_add_row(&self->totals, (uint64_t[]){sum->thread->pid, sum->thread->tid, sum->function, sum->count,
                                                sum->total, sum->min, sum->max});
  }
}
