/* A call that is written whole comes at its end, and may reach back over any number of others. To keep memory flat,
 * old spans are joined in pairs. Only a call that begins inside such a pair, thousands of calls ago, is estimated. */
#include "coverage.h"

#include <stdlib.h>
#include <string.h>

enum { MOST_SPANS = 8192 };

struct span {
  int64_t start, end;
  uint64_t covered;
};

static uint64_t length(int64_t start, int64_t end) { return (uint64_t)end - (uint64_t)start; }

/* The older three quarters shrink to half as many. */
static void join_old_spans(struct coverage *self) {
  size_t old = self->count / 4 * 3;
  struct span *spans = self->spans;
  for (size_t i = 0; i < old; i += 2)
    spans[i / 2] = (struct span){spans[i].start, spans[i + 1].end, spans[i].covered + spans[i + 1].covered};
  memmove(spans + old / 2, spans + old, (self->count - old) * sizeof *spans);
  self->count -= old / 2;
}

static bool make_room(struct coverage *self) {
  if (self->capacity == MOST_SPANS) {
    join_old_spans(self);
    return true;
  }
  size_t capacity = self->capacity ? 2 * self->capacity : 8;
  struct span *spans = realloc(self->spans, capacity * sizeof *spans);
  if (spans)
    self->spans = spans, self->capacity = capacity;
  return spans;
}

bool cover(struct coverage *self, int64_t start, int64_t end) {
  if (end <= start || (self->count && end < self->spans[self->count - 1].end)) /* the latter is damage */
    return true;
  while (self->count && self->spans[self->count - 1].start >= start)
    self->count--;
  struct span *last = self->count ? &self->spans[self->count - 1] : NULL;
  if (last && last->end > start) {
    last->covered = (__uint128_t)last->covered * length(last->start, start) / length(last->start, last->end);
    last->end = start;
  }
  if (self->count == self->capacity && !make_room(self))
    return false;
  self->spans[self->count++] = (struct span){start, end, length(start, end)};
  return true;
}

uint64_t covered_time(const struct coverage *self) {
  uint64_t sum = 0;
  for (size_t i = 0; i < self->count; i++)
    sum += self->spans[i].covered;
  return sum;
}

void coverage_free(void *self) {
  free(((struct coverage *)self)->spans);
  free(self);
}
