/* Appends rows to record tables, and joins those that have the same id. rows.h has the interface. */
#include "rows.h"

#include <stdlib.h>
#include <string.h>

#include "record_sums.h"

void row_append(struct table *table, const struct row *row) {
  if (table->divides)
    table->divides->divided_at = row->cells[RECORD_ORDER];
  if ((table->sums && record_sums_add(table->sums, row)) || !table_reserve(table))
    return;
  for (size_t i = 0; i < table->column_count; i++)
    if (row->present >> i & 1)
      table_set(table, i, row->cells[i]);
    else
      table_set_null(table, i);
  table->length++;
}

static size_t width_of(const struct matcher *self, const struct row *row) {
  return row->is_answer ? self->answers->column_count : self->asking->column_count - answer_width(self);
}

/* Puts the answer's cells into the row, after its own. */
static void append_pair(struct matcher *self, struct row *row, const struct row *answer) {
  size_t width = width_of(self, row);
  memcpy(row->cells + width, answer->cells + RECORD_ID + 1, answer_width(self) * sizeof *row->cells);
  row->present |= answer->present >> (RECORD_ID + 1) << width;
  row_append(self->asking, row);
}

static void append_alone(struct matcher *self, struct row *row) {
  if (row->is_answer)
    row_append(self->answers, row);
  else if (row->last_part)
    append_pair(self, row, &(struct row){.present = 1 << (RECORD_ID + 1), .cells[RECORD_ID + 1] = self->in_parts});
  else
    row_append(self->asking, row);
}

/* Rows whose keys coincide form a chain. */
static uint64_t key_of(const struct row *row) { return id_key(row->cells[RECORD_PID], row->cells[RECORD_ID]); }

static struct row *take_namesake(struct matcher *self, const struct row *row) {
  struct map_slot *slot = self->waiting.capacity ? map_slot_for(&self->waiting, key_of(row)) : NULL;
  struct row *found = slot ? slot->value : NULL, *before = NULL;
  while (found && found->cells[RECORD_PID] != row->cells[RECORD_PID])
    before = found, found = found->next;
  if (found && before)
    before->next = found->next;
  else if (found && found->next)
    slot->value = found->next;
  else if (found)
    map_remove(&self->waiting, slot);
  return found;
}

static bool hold(struct matcher *self, const struct row *row) {
  size_t size = offsetof(struct row, cells) + width_of(self, row) * sizeof *row->cells;
  struct row *copy = self->spare;
  if (copy)
    self->spare = copy->next;
  else if (!(copy = malloc(sizeof *copy)))
    return false;
  memcpy(copy, row, size);
  struct row *first = map_get(&self->waiting, key_of(row));
  copy->next = first ? first->next : NULL;
  if (first)
    first->next = copy;
  else if (!map_add(&self->waiting, key_of(row), copy))
    return free(copy), false;
  return true;
}

void matcher_add(struct matcher *self, struct row *row) {
  if (!has_id(row)) {
    append_alone(self, row);
    return;
  }
  struct row *other = take_namesake(self, row);
  bool matches = other && other->is_answer != row->is_answer;
  if (matches)
    append_pair(self, row->is_answer ? other : row, row->is_answer ? row : other);
  else if (other) /* a process with the same pid has started over */
    append_alone(self, other);
  if (other) {
    other->next = self->spare;
    self->spare = other;
  }
  if (!matches && !hold(self, row))
    self->asking->failed = true;
}

struct row *matcher_parent(const struct matcher *self, const struct row *part) {
  struct row *found = has_id(part) ? map_get(&self->waiting, key_of(part)) : NULL;
  while (found && found->cells[RECORD_PID] != part->cells[RECORD_PID])
    found = found->next;
  return found && !found->is_answer ? found : NULL;
}

void matcher_add_part(struct matcher *self, struct row *part, struct row *parent) {
  const uint64_t of_call = (1 << RECORD_HEADER_COLUMNS) - (1 << RECORD_CALL);
  part->present = (part->present & ~of_call) | (parent ? parent->present & of_call : 0);
  if (parent) {
    parent->last_part = part->cells[RECORD_ORDER];
    memcpy(part->cells + RECORD_TID, parent->cells + RECORD_TID,
           (RECORD_HEADER_COLUMNS - RECORD_TID) * sizeof *part->cells);
  } else {
    part->cells[RECORD_TID] = part->cells[RECORD_PID];
    part->cells[RECORD_PATH] = 0;
  }
  row_append(self->parts, part);
}

static int by_order(const void *a, const void *b) {
  uint64_t left = (*(struct row *const *)a)->cells[RECORD_ORDER],
           right = (*(struct row *const *)b)->cells[RECORD_ORDER];
  return (left > right) - (left < right);
}

void matcher_finish(struct matcher *self) {
  struct row **chains = malloc((self->waiting.count + 1) * sizeof *chains);
  size_t count = 0;
  self->asking->failed |= !chains;
  for (size_t i = 0; chains && i < self->waiting.capacity; i++)
    if (self->waiting.slots[i].value)
      chains[count++] = self->waiting.slots[i].value;
  if (count)
    qsort(chains, count, sizeof *chains, by_order);
  for (size_t i = 0; i < count; i++)
    for (struct row *row = chains[i]; row; row = row->next)
      append_alone(self, row);
  free(chains);
}

void free_rows(void *first) {
  for (struct row *row = first, *next; row; row = next) {
    next = row->next;
    free(row);
  }
}

void matcher_free(struct matcher *self) {
  map_free(&self->waiting, free_rows);
  free_rows(self->spare);
}
