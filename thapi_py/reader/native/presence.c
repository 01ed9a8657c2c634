#include "presence.h"

#include <stdlib.h>

/* In nanoseconds. It keeps a loop that polls from giving a row for each call. */
enum { SHORTEST_ABSENCE = 30000 };

void presences_init(struct presences *all) {
  static const char *const names[] = {"pid", "return_call", "return_start", "return_absence"};
  for (size_t i = 0; i < sizeof names / sizeof *names; i++)
    table_add_column(&all->returns, names[i], "iLll"[i]);
}

void presences_free(struct presences *all) {
  map_free(&all->by_pid, free);
  table_free(&all->returns);
}

struct presence *presence_of(struct presences *all, int32_t pid) {
  struct presence *presence = map_get(&all->by_pid, (uint32_t)pid);
  if (presence || !(presence = malloc(sizeof *presence)))
    return presence;
  *presence = (struct presence){.pid = pid};
  if (!map_add(&all->by_pid, (uint32_t)pid, presence))
    return free(presence), NULL;
  return presence;
}

/* LONGEST_RUN_NS of tracepoints/runtime/polls.c. */
enum { LONGEST_RUN = 100000000 };

/* A thread writes its run only with its next event, which may come long after its last poll. */
static int64_t since_polling(const struct presence *self, int64_t time, int64_t absence) {
  int64_t since = (uint64_t)time - (uint64_t)self->last_run - LONGEST_RUN;
  return self->open_runs && since < absence ? since : absence;
}

void presence_enter(struct presences *all, struct presence *self, uint64_t call, int64_t time) {
  int64_t absence = (uint64_t)time - (uint64_t)(self->left > self->polled ? self->left : self->polled);
  absence = since_polling(self, time, absence);
  if (!self->open_calls++ && absence >= SHORTEST_ABSENCE)
    table_add_row(&all->returns, (uint64_t[]){self->pid, call, time, absence});
}

void presence_poll(struct presences *all, struct presence *self, uint64_t call, uint64_t gap, int64_t gap_end,
                   int64_t end) {
  int64_t absence = (uint64_t)gap_end - (uint64_t)self->left;
  absence = since_polling(self, gap_end, absence < (int64_t)gap ? absence : (int64_t)gap);
  if (!self->open_calls && absence >= SHORTEST_ABSENCE)
    table_add_row(&all->returns, (uint64_t[]){self->pid, call, gap_end, absence});
  self->polled = end > self->polled ? end : self->polled;
}
