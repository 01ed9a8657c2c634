/* Appends rows to record tables, and joins a row with its answer and its parts, such as a command with its timing
 * and its activities. Rows match when they have the same pid and the same id, which is the first column after the
 * header. */
#pragma once

#include "hash.h"
#include "table.h"

enum {
  RECORD_ORDER,
  RECORD_TIME,
  RECORD_PID,
  RECORD_TID,
  RECORD_PATH,
  RECORD_CALL,
  RECORD_FUNCTION,
  RECORD_CALL_START,
  RECORD_STACK,
  RECORD_HEADER_COLUMNS
};
enum { RECORD_ID = RECORD_HEADER_COLUMNS, MOST_COLUMNS = RECORD_HEADER_COLUMNS + 32 };

struct row {
  struct row *next;
  bool is_answer;
  uint64_t last_part; /* its order; 0 if the row has had none */
  uint64_t present;   /* a bit per cell */
  uint64_t cells[MOST_COLUMNS];
};

/* A row goes into `asking`, followed by its answer's columns after the id. Those are null if its id is
 * zero or no answer comes. `answers` gets only the answers that nothing asked for.
 * A row of `parts` takes the thread, path and call of its parent: the row with its id that awaits an answer. */
struct matcher {
  struct table *asking, *answers, *parts;
  uint64_t in_parts; /* the first column of the answer, for a row that had parts and got none */
  struct map waiting;
  struct row *spare;
};

void row_append(struct table *, const struct row *);

static inline size_t answer_width(const struct matcher *self) { return self->answers->column_count - RECORD_ID - 1; }

void matcher_add(struct matcher *, struct row *);

static inline bool has_id(const struct row *row) { return row->present >> RECORD_ID & 1 && row->cells[RECORD_ID]; }

/* Different pairs may have the same key. */
static inline uint64_t id_key(int32_t pid, uint64_t id) { return id ^ (uint64_t)pid << 40; }

/* NULL if no row with the part's id awaits an answer. */
struct row *matcher_parent(const struct matcher *, const struct row *part);

/* With no parent, the part gets no path and no call, and its pid for a thread. */
void matcher_add_part(struct matcher *, struct row *part, struct row *parent);

/* Gives up on the rows that still wait. */
void matcher_finish(struct matcher *);
void matcher_free(struct matcher *);
void free_rows(void *first);
