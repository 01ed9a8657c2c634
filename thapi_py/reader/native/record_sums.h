/* Lets one row of a record table stand for all of a batch's rows that are alike. plan.py's Sums has the rules. */
#pragma once

#include "rows.h"

enum { MOST_MEASURES = 2 };

struct measure {
  uint32_t column;
  int less; /* the column that is subtracted from it, or -1 */
};

struct record_sums {
  struct table *rows;
  struct table figures; /* for each of those rows: the count, then each measure's total, min and max */
  uint8_t keys[MOST_COLUMNS];
  struct measure measures[MOST_MEASURES];
  size_t key_count, measure_count;
  uint64_t divided_at; /* the order of the last row that divides the earlier from the later */
  struct map by_hash;  /* each is a struct group */
};

/* Returns false for the first of its kind, which the caller then appends to `rows`. */
bool record_sums_add(struct record_sums *, const struct row *);

/* Call it when the rows have left. */
void record_sums_restart(struct record_sums *);

void record_sums_free(struct record_sums *);
