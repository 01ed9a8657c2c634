/* Finds the events that a cut must carry over: those without which the later events would be read differently.
 *
 * It watches the core, and notes for each event which others it depends on. The carried events are the open ones, and
 * all that those depend on. They are a trace of their own, which leaves a reader in the same state as the whole. */
#pragma once

#include "core.h"

/* Where an event's context and fields are. */
struct place_in_file {
  const struct file *file;
  uint64_t offset;
  uint32_t id, size : 29, phase : 3; /* the last is the offset in its packet, modulo 8 */
};

/* An event is named by its order plus one, so that 0 is none. */
struct noted {
  struct place_in_file place;
  int64_t time;
  uint32_t path;   /* the event that set its thread's path */
  uint32_t call;   /* its call's first event; for an entry, its true start; for polls, those that it was laid after */
  uint32_t exit;   /* for an entry: the event that ended its call */
  uint32_t before; /* for an entry: the enclosing one. For a record that waits for its call: the previous such */
  bool is_carried;
};

/* Zero-initialise. */
struct carry {
  struct noted *events;
  size_t count, capacity;
  struct map threads;
};

/* Call it after the core has had each event, whether or not that has a rule. False without memory. */
bool carry_note(struct carry *, const struct core *, const struct rule *, int64_t time, const struct value *values,
                struct place_in_file);

/* Marks what the core holds open. */
void carry_what_is_open(struct carry *, const struct core *);

/* Marks a record that an importer holds. That needs its path, and not its call. */
void carry_record(struct carry *, uint64_t order);

void carry_free(struct carry *);
