/* A growing table of fixed-width columns, which leaves through the Arrow C data interface.
 * Running out of memory sets `failed` and drops rows; the owner checks it once per batch. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "arrow.h"

struct column {
  char *name;
  char format[2]; /* Arrow's: i, I (32 bits), l, L, g (64 bits) */
  bool wide;
  void *values;
  uint8_t *validity; /* NULL until the first null */
  size_t null_count;
};

struct table {
  struct column *columns;
  size_t column_count;
  size_t length, capacity;
  size_t first_capacity; /* learnt from the last batch, to save the growing */
  bool failed;
  struct record_sums *sums, *divides; /* for rows.c: its own, and those that its rows divide. Either may be NULL */
};

void table_add_column(struct table *, const char *name, char format);
void table_free(struct table *);

bool table_grow(struct table *);
bool table_allow_nulls(struct table *, struct column *);

/* To add a row: table_reserve, then table_set or table_set_null for each column, then length++. */
static inline bool table_reserve(struct table *table) { return table->length < table->capacity || table_grow(table); }

static inline void table_set(struct table *table, size_t column, uint64_t value) {
  struct column *to = &table->columns[column];
  if (to->wide)
    ((uint64_t *)to->values)[table->length] = value;
  else
    ((uint32_t *)to->values)[table->length] = (uint32_t)value;
}

static inline void table_set_null(struct table *table, size_t column) {
  struct column *to = &table->columns[column];
  table_set(table, column, 0);
  if (to->validity || table_allow_nulls(table, to)) {
    to->validity[table->length / 8] &= ~(1u << table->length % 8);
    to->null_count++;
  }
}

/* Adds a row without nulls. `cells` has a value for each column. */
static inline void table_add_row(struct table *table, const uint64_t *cells) {
  if (!table_reserve(table))
    return;
  for (size_t column = 0; column < table->column_count; column++)
    table_set(table, column, cells[column]);
  table->length++;
}

/* Moves the rows out, as a struct array, and leaves the table empty. */
bool table_export(struct table *, struct ArrowSchema *, struct ArrowArray *);
