/* Pairs entries with exits, and turns other events into rows. It knows no API and no trace format:
 * Python gives it one rule per event name (plan.py), and a front end feeds it events in time order. */
#pragma once

#include "call_sums.h"
#include "coverage.h"
#include "hash.h"
#include "presence.h"
#include "rows.h"
#include "table.h"

enum { MOST_SELECTORS = MOST_COLUMNS - RECORD_HEADER_COLUMNS, MOST_SAVED = 16 };

/* These two match Role and Part in thapi_py/base/extensions.py. */
enum role {
  ROLE_OTHER,
  ROLE_ENTRY,
  ROLE_EXIT,
  ROLE_CALL,    /* a whole call, written at its end */
  ROLE_PATH,    /* its first selector is stamped on the thread's later calls and records */
  ROLE_RANK,    /* its first selector is the process's rank */
  ROLE_POLLS,   /* fruitless polls of one function, folded into one event */
  ROLE_POLLING, /* the thread has begun such a run */
  ROLE_BEGAN,   /* its first selector is the start of the thread's next entry, which was written late */
};
enum part {
  PART_NUMBER,  /* an integer, or the bits of a double */
  PART_TEXT,    /* a string, as its id in core.texts */
  PART_ELEMENT, /* element `offset` of an array */
  PART_BYTES,   /* `size` bytes at `offset` of a struct stored as bytes, little-endian */
  PART_EACH,    /* every element of an array: the event gives one row for each */
};

struct selector {
  char *field;
  enum part part;
  uint32_t offset, size;
};

/* What a front end found for a selector. A field that is absent or of another type is not present. */
struct value {
  union {
    uint64_t bits;
    const uint64_t *elements;
  };
  uint32_t element_count; /* zero, but for PART_EACH */
  bool present;
};

/* A row to add. A source is the index of a selector, or -1 - n for the enclosing call's saved value n. */
enum { SOURCE_HEADER = -1 - MOST_SAVED }; /* or SOURCE_HEADER - n, for column n of the row's own header */
struct output {
  uint32_t table, source_count;
  struct matcher *matcher; /* NULL unless its table asks, answers or holds parts */
  bool waits_for_call;     /* outside any open call, it belongs to the ROLE_CALL event that is to come */
  int sources[MOST_SELECTORS];
};

/* An entry's first `kept` selectors are saved for the length of the call. An exit's `kept` is 1 when
 * its first selector is the result. A whole call's selectors are its start and its result. Those of folded polls are
 * POLLS_FIELDS of plan.py, and their result. */
struct rule {
  char *event;
  enum role role;
  uint32_t function, kept;
  int stack;    /* the selector that has the id of a call's stack, or -1 */
  bool covers;  /* the function's time counts as inside a call */
  bool attends; /* see presence.h */
  struct selector *selectors;
  size_t selector_count;
  struct output *outputs;
  size_t output_count;
};

struct counters {
  uint64_t events, bytes, unmatched_exits, lost_events, lost_packets;
  uint64_t unmeasured_losses; /* places where the trace says that something was lost, and not how much */
};

struct core {
  struct rule *rules; /* sorted by event name */
  size_t rule_count;
  struct table calls, polls;
  /* With totals_only, calls that returned zero or nothing are summed, and get no rows. */
  bool totals_only;
  struct call_sums sums;
  struct table *records;
  struct matcher *matchers; /* one for each record table; in use where that table asks */
  size_t record_count;
  struct texts texts;
  struct counters counters;
  struct map threads;
  struct coverages coverages;
  struct presences presences;
  struct thread *last_thread;
  struct map waiting_parents; /* see waiting.c */
  uint64_t next_call;
  uint64_t clock_offset; /* from a whole call's start to the trace's times */
  bool out_of_memory;
};

void core_init(struct core *, uint64_t first_call, uint64_t clock_offset, bool totals_only);
void core_free(struct core *);

/* Adds the columns that every record starts with. */
void core_start_record_table(struct table *);

/* NULL for an event that nobody asked for: the front end only counts it. */
const struct rule *core_rule(const struct core *, const char *event);

struct value core_text(struct core *, const char *bytes, size_t length);

/* `values` has one item per selector of the rule. The front end adds to counters.events afterwards. */
void core_event(struct core *, const struct rule *, int64_t time, int32_t pid, int32_t tid, const struct value *values);

/* Forgets all that has been counted, and keeps what is open. The carried events of a cut have been counted before. */
void core_forget_counts(struct core *);

/* Calls that are still open become rows with no duration. */
void core_finish(struct core *);

bool core_failed(const struct core *);
