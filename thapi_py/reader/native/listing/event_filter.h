/* Decides which events of one trace are listed, where that depends on the events before them. */
#pragma once

#include "hash.h"
#include "machine.h"

/* As lines.py's FilterRole, which says what the registers a, b and c hold for each. */
enum filter_role { IS_PLAIN, IS_CALL, IS_OF_CALL, IS_NAME, IS_PATH, IS_IN_REGION, IS_OPENING, IS_CLOSING, IS_PART };

struct event_filter {
  const char *region; /* NULL for the whole trace */
  size_t region_length;
  uint64_t hidden_backends; /* a bit for each number */
  struct map names, paths;  /* those of the region, and those inside it */
  struct map threads_inside, threads_in_hidden_call;
  struct map listed_ids, unlisted_ids, early_ids; /* openings that await their closing, and the reverse */
  struct map texts;                               /* of every name, by its id */
  bool out_of_memory;
};

/* `note` is the OP_NOTE of the event's program, which `m` has just run. */
bool passes(struct event_filter *, const struct instruction *note, const struct machine *m, uint32_t pid, uint32_t tid);
void free_event_filter(struct event_filter *);
