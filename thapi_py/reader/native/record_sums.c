/* Adds up the rows that are alike. record_sums.h has the interface. */
#include "record_sums.h"

#include <stdlib.h>
#include <string.h>

/* A key starts with these words, and goes on with its columns. */
enum { KEY_TRAITS, KEY_DIVISION, KEY_COLUMNS };

struct group {
  size_t row;
  uint64_t key[];
};

static uint64_t cell(const struct row *row, size_t column) {
  return row->present >> column & 1 ? row->cells[column] : 0;
}

static int64_t *figure(const struct record_sums *self, size_t column, size_t row) {
  return (int64_t *)self->figures.columns[column].values + row;
}

/* False if a total would overflow. */
static bool add_to(struct record_sums *self, size_t row, const int64_t *values) {
  int64_t totals[MOST_MEASURES];
  for (size_t i = 0; i < self->measure_count; i++)
    if (__builtin_add_overflow(*figure(self, 1 + 3 * i, row), values[i], &totals[i]))
      return false;
  ++*figure(self, 0, row);
  for (size_t i = 0; i < self->measure_count; i++) {
    int64_t *min = figure(self, 2 + 3 * i, row), *max = figure(self, 3 + 3 * i, row);
    *figure(self, 1 + 3 * i, row) = totals[i];
    *min = values[i] < *min ? values[i] : *min;
    *max = values[i] > *max ? values[i] : *max;
  }
  return true;
}

/* `group` is the one that had this hash, if any. Its row stays as it is. */
static void begin_group(struct record_sums *self, struct group *group, uint64_t hash, const uint64_t *key, size_t size,
                        const int64_t *values) {
  uint64_t figures[1 + 3 * MOST_MEASURES] = {1};
  for (size_t i = 0; i < 3 * self->measure_count; i++)
    figures[1 + i] = values[i / 3];
  table_add_row(&self->figures, figures);
  if (!group && (group = malloc(sizeof *group + size)) && !map_add(&self->by_hash, hash, group))
    free(group), group = NULL;
  if (!group || self->figures.failed) {
    self->rows->failed = true;
    record_sums_restart(self);
    return;
  }
  group->row = self->figures.length - 1;
  memcpy(group->key, key, size);
}

bool record_sums_add(struct record_sums *self, const struct row *row) {
  uint64_t key[KEY_COLUMNS + MOST_COLUMNS], traits = row->present << 1 | has_id(row);
  int64_t values[MOST_MEASURES];
  for (size_t i = 0; i < self->measure_count; i++) {
    const struct measure *measure = &self->measures[i];
    int64_t value = cell(row, measure->column), less = measure->less < 0 ? 0 : cell(row, measure->less);
    values[i] = (uint64_t)value - less;
    traits = traits << 1 | (value < less);
  }
  key[KEY_TRAITS] = traits;
  key[KEY_DIVISION] = row->cells[RECORD_ORDER] < self->divided_at ? row->cells[RECORD_ORDER] : self->divided_at;
  uint64_t hash = traits + (key[KEY_DIVISION] << 16), factor = UINT64_C(0x9e3779b97f4a7c15);
  for (size_t i = 0; i < self->key_count; i++) {
    uint64_t mixed = (key[KEY_COLUMNS + i] = cell(row, self->keys[i])) * (factor += UINT64_C(0xbf58476d1ce4e5b8));
    hash += mixed ^ mixed >> 29;
  }
  size_t size = (KEY_COLUMNS + self->key_count) * sizeof *key;
  struct group *group = map_get(&self->by_hash, hash);
  if (group && !memcmp(group->key, key, size) && add_to(self, group->row, values))
    return true;
  begin_group(self, group, hash, key, size, values);
  return false;
}

void record_sums_restart(struct record_sums *self) { map_free(&self->by_hash, free); }

void record_sums_free(struct record_sums *self) {
  if (self) {
    table_free(&self->figures);
    map_free(&self->by_hash, free);
  }
  free(self);
}
