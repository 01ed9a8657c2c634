/* Rows of record tables, and the matching of a row with its answer: a command with its timing.
 * Two rows match when they have the same pid and the same id, which is their first own column. */
#pragma once

#include "hash.h"
#include "table.h"

enum {
  RECORD_ORDER, RECORD_TIME, RECORD_PID, RECORD_TID, RECORD_PATH, RECORD_CALL, RECORD_FUNCTION, RECORD_CALL_START,
  RECORD_HEADER_COLUMNS
};
enum { RECORD_ID = RECORD_HEADER_COLUMNS, MOST_COLUMNS = RECORD_HEADER_COLUMNS + 32 };

struct row {
  struct row *next;
  bool is_answer;
  uint64_t present; /* a bit per cell */
  uint64_t cells[MOST_COLUMNS];
};

/* A row goes into `asking`, followed by its answer's columns after the id. Those are null if its id is
 * zero or no answer comes. `answers` gets only the answers that nothing asked for. */
struct matcher {
  struct table *asking, *answers;
  struct map waiting;
  struct row *spare;
};

void row_append(struct table *, const struct row *);

static inline size_t answer_width(const struct matcher *self) {
  return self->answers->column_count - RECORD_ID - 1;
}

void matcher_add(struct matcher *, const struct row *);

/* Gives up on the rows that still wait. */
void matcher_finish(struct matcher *);
void matcher_free(struct matcher *);
