/* Notes what each event depends on, and marks those that a cut carries over. carry.h has the interface. */
#include "carry.h"

#include <stdlib.h>

#include "waiting.h"

/* A thread's latest event of each kind. */
struct latest {
  uint32_t entry, waiting; /* the heads of the two chains of `before` */
  uint32_t path, began, polling, polls, attending;
  uint32_t depth;
};

static struct noted *event_of(const struct carry *self, uint32_t name) { return &self->events[name - 1]; }

static struct latest *latest_of(struct carry *self, const struct thread *thread) {
  struct latest *latest = map_get(&self->threads, thread->number);
  if (!latest && (latest = calloc(1, sizeof *latest)) && !map_add(&self->threads, thread->number, latest))
    return free(latest), NULL;
  return latest;
}

static void end_calls(const struct carry *self, struct latest *latest, uint32_t depth, uint32_t name) {
  for (; latest->depth > depth; latest->depth--) {
    event_of(self, name)->call = latest->entry;
    event_of(self, latest->entry)->exit = name;
    latest->entry = event_of(self, latest->entry)->before;
  }
}

static void link_event(struct carry *self, struct latest *latest, const struct thread *thread, enum role role,
                       int64_t start) {
  uint32_t name = self->count;
  struct noted *event = event_of(self, name);
  event->path = latest->path;
  switch (role) {
  case ROLE_ENTRY:
    end_calls(self, latest, thread->depth - 1, name);
    event->call = latest->began;
    event->before = latest->entry;
    latest->entry = name, latest->began = 0, latest->depth = thread->depth;
    break;
  case ROLE_EXIT: end_calls(self, latest, thread->depth, name); break;
  case ROLE_CALL:
    for (; latest->waiting && event_of(self, latest->waiting)->time >= start;
         latest->waiting = event_of(self, latest->waiting)->before)
      event_of(self, latest->waiting)->call = name;
    break;
  case ROLE_POLLS:
    event->call = latest->polls && event_of(self, latest->polls)->time > start ? latest->polls : 0;
    latest->polls = name;
    break;
  case ROLE_PATH: event->path = 0, latest->path = name; break;
  case ROLE_BEGAN: latest->began = name; break;
  case ROLE_POLLING: latest->polling = name; break;
  default:
    event->call = latest->entry;
    if (!latest->entry && thread->waiting_count && thread->waiting[thread->waiting_count - 1]->order + 1 == name)
      event->before = latest->waiting, latest->waiting = name;
  }
  if (thread->attended && (role == ROLE_EXIT || role == ROLE_CALL || role == ROLE_POLLS))
    latest->attending = name;
}

bool carry_note(struct carry *self, const struct core *core, const struct rule *rule, int64_t time,
                const struct value *values, struct place_in_file place) {
  if (self->count == self->capacity) {
    struct noted *events = realloc(self->events, (2 * self->count + 1024) * sizeof *events);
    if (!events)
      return false;
    self->events = events, self->capacity = 2 * self->count + 1024;
  }
  self->events[self->count++] = (struct noted){.place = place, .time = time};
  if (!rule || core->out_of_memory)
    return true;
  struct latest *latest = latest_of(self, core->last_thread);
  if (latest)
    link_event(self, latest, core->last_thread, rule->role,
               rule->kept ? (int64_t)(values[0].bits + core->clock_offset) : 0);
  return latest;
}

static void mark(struct carry *self, uint32_t name) {
  for (struct noted *event; name && !(event = event_of(self, name))->is_carried; name = event->call) {
    event->is_carried = true;
    mark(self, event->path);
    mark(self, event->exit);
  }
}

static void mark_rows(struct carry *self, const struct row *row) {
  for (; row; row = row->next) {
    mark(self, row->cells[RECORD_ORDER] + 1);
    mark(self, row->last_part ? row->last_part + 1 : 0);
  }
}

static void mark_thread(struct carry *self, const struct thread *thread) {
  const struct latest *latest = map_get(&self->threads, thread->number);
  for (uint32_t entry = latest->entry; entry; entry = event_of(self, entry)->before)
    mark(self, entry);
  for (size_t i = 0; i < thread->waiting_count; i++) {
    mark(self, thread->waiting[i]->order + 1);
    mark_rows(self, thread->waiting[i]->parts);
  }
  mark(self, latest->path);
  mark(self, latest->began);
  mark(self, latest->polls);
  mark(self, latest->attending);
  mark(self, thread->is_polling ? latest->polling : 0);
}

void carry_what_is_open(struct carry *self, const struct core *core) {
  for (size_t i = 0; i < core->threads.capacity; i++)
    if (core->threads.slots[i].value)
      mark_thread(self, core->threads.slots[i].value);
  for (const struct matcher *matcher = core->matchers; matcher < core->matchers + core->record_count; matcher++)
    for (size_t i = 0; i < matcher->waiting.capacity; i++)
      mark_rows(self, matcher->waiting.slots[i].value);
}

void carry_record(struct carry *self, uint64_t order) {
  if (order < self->count) {
    self->events[order].is_carried = true;
    mark(self, self->events[order].path);
  }
}

void carry_free(struct carry *self) {
  free(self->events);
  map_free(&self->threads, free);
}
