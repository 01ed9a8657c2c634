/* Holds records until their call comes. waiting.h has the interface. */
#include "waiting.h"

#include <stdlib.h>
#include <string.h>

/* Records outside any call would wait for one until the trace ends. From this many on, the pile is thinned. */
enum { MANY_WAITING = 4000 };

/* ---- core.waiting_parents has the records that may get parts, by pid and id. It points to the newest with a key. */

/* Zero if the record can have no parts. */
static uint64_t id_as_parent(const struct core *core, const struct waiting *record) {
  const struct output *output = record->output;
  const struct matcher *matcher = output->matcher;
  bool may_have_parts = matcher && matcher->parts && matcher->asking == &core->records[output->table];
  return may_have_parts && output->sources[0] >= 0 ? record->values[output->sources[0]].bits : 0;
}

static void list_parent(struct core *core, struct waiting *record) {
  uint64_t id = id_as_parent(core, record), key = id_key(record->pid, id);
  if (id && (record->older = map_get(&core->waiting_parents, key)))
    map_slot_for(&core->waiting_parents, key)->value = record->older->newer = record;
  else if (id && !map_add(&core->waiting_parents, key, record))
    core->out_of_memory = true;
}

static void unlist_parent(struct core *core, const struct waiting *record) {
  uint64_t id = id_as_parent(core, record), key = id_key(record->pid, id);
  if (record->older)
    record->older->newer = record->newer;
  if (record->newer)
    record->newer->older = record->older;
  else if (record->older)
    map_slot_for(&core->waiting_parents, key)->value = record->older;
  else if (id && map_get(&core->waiting_parents, key) == record)
    map_remove(&core->waiting_parents, map_slot_for(&core->waiting_parents, key));
}

static struct waiting *waiting_parent(const struct core *core, const struct matcher *matcher, const struct row *part) {
  int32_t pid = part->cells[RECORD_PID];
  struct waiting *record = has_id(part) ? map_get(&core->waiting_parents, id_key(pid, part->cells[RECORD_ID])) : NULL;
  while (record && (record->pid != pid || record->output->matcher != matcher))
    record = record->older;
  return record;
}

void add_part(struct core *core, struct matcher *matcher, struct row *part) {
  struct row *parent = matcher_parent(matcher, part), *copy;
  struct waiting *record = parent ? NULL : waiting_parent(core, matcher, part);
  if (!record) {
    matcher_add_part(matcher, part, parent);
  } else if ((copy = malloc(sizeof *copy))) {
    *copy = *part;
    copy->next = record->parts;
    record->parts = copy;
  } else {
    core->out_of_memory = true;
  }
}

void add_waiting_parts(struct matcher *matcher, struct row *latest, struct row *parent) {
  struct row *first = NULL;
  for (struct row *part; (part = latest); first = part) {
    latest = part->next;
    part->next = first;
  }
  for (struct row *part = first; part; part = part->next)
    matcher_add_part(matcher, part, parent);
  free_rows(first);
}

/* ---- Each thread's pile */

static void release(struct core *core, struct thread *thread, struct waiting *record, const struct frame *frame) {
  unlist_parent(core, record);
  add_record(core, thread, frame, record->output, record->time, record->values, record);
  free(record);
}

/* A record in the older half whose work has already run is taken to have no call. Returns whether that made room. */
static bool thin_out(struct core *core, struct thread *thread) {
  size_t kept = 0, count = thread->waiting_count;
  for (size_t i = 0; i < count; i++)
    if (i < count / 2 && thread->waiting[i]->parts)
      release(core, thread, thread->waiting[i], NULL);
    else
      thread->waiting[kept++] = thread->waiting[i];
  thread->waiting_count = kept;
  return kept < count - count / 4;
}

static bool make_room(struct core *core, struct thread *thread) {
  if (thread->waiting_count < thread->waiting_capacity ||
      (thread->waiting_count >= MANY_WAITING && thin_out(core, thread)))
    return true;
  size_t capacity = 2 * thread->waiting_capacity + 2;
  struct waiting **waiting = realloc(thread->waiting, capacity * sizeof *waiting);
  if (waiting)
    thread->waiting = waiting, thread->waiting_capacity = capacity;
  return waiting;
}

void wait_for_call(struct core *core, struct thread *thread, const struct rule *rule, const struct output *output,
                   int64_t time, const struct value *values) {
  size_t size = rule->selector_count * sizeof *values;
  struct waiting *record = make_room(core, thread) ? malloc(sizeof *record + size) : NULL;
  if (!record) {
    core->out_of_memory = true;
    return;
  }
  *record = (struct waiting){output, core->counters.events, thread->path, time, .pid = thread->pid};
  memcpy(record->values, values, size);
  list_parent(core, thread->waiting[thread->waiting_count++] = record);
}

void release_waiting(struct core *core, struct thread *thread, const struct frame *frame) {
  size_t first = thread->waiting_count;
  while (first && (!frame || thread->waiting[first - 1]->time >= frame->start))
    first--;
  for (size_t i = first; i < thread->waiting_count; i++)
    release(core, thread, thread->waiting[i], frame);
  thread->waiting_count = first;
}

void free_waiting(struct thread *thread) {
  for (size_t i = 0; i < thread->waiting_count; i++) {
    free_rows(thread->waiting[i]->parts);
    free(thread->waiting[i]);
  }
  free(thread->waiting);
}
