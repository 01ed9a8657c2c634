/* A call that is written whole comes at its end, and may reach back over any number of others. To keep memory flat,
 * old spans are joined in pairs. Only a call that begins inside such a pair, thousands of calls ago, is estimated. */
#include "coverage.h"

#include <stdlib.h>
#include <string.h>

enum { MOST_SPANS = 8192 };
static const uint64_t NO_RANK = UINT64_MAX;

/* The older three quarters shrink to half as many. */
static void join_old_spans(struct coverage *self) {
  size_t old = self->count / 4 * 3;
  struct span *spans = self->spans;
  for (size_t i = 0; i < old; i += 2)
    spans[i / 2] = joined_spans(&spans[i], &spans[i + 1]);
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
    last->covered = covered_before(last, start);
    last->end = start;
  }
  if (self->count == self->capacity && !make_room(self))
    return false;
  self->spans[self->count++] = (struct span){start, end, length(start, end)};
  return true;
}

bool cover_late(struct coverage *self, int64_t start, int64_t end) {
  if (end <= start || !self->count || end >= self->spans[self->count - 1].end)
    return cover(self, start, end);
  struct span joined = {start, self->spans[self->count - 1].end, 0};
  while (self->count && self->spans[self->count - 1].end > start) {
    const struct span *last = &self->spans[--self->count];
    joined.start = last->start < start ? last->start : start;
    joined.covered += last->covered;
  }
  uint64_t whole = length(joined.start, joined.end);
  joined.covered += (__uint128_t)length(start, end) * (whole - joined.covered) / whole;
  self->spans[self->count++] = joined;
  return true;
}

static struct coverage *coverage_of_rank(struct coverages *all, uint64_t rank) {
  struct coverage *coverage = map_get(&all->by_rank, rank);
  if (!coverage && (coverage = calloc(1, sizeof *coverage)) && !map_add(&all->by_rank, rank, coverage))
    return free(coverage), NULL;
  return coverage;
}

struct coverage *coverage_of_process(struct coverages *all, uint32_t pid) {
  struct coverage *coverage = map_get(&all->by_pid, pid);
  return coverage ? coverage : coverage_of_rank(all, NO_RANK);
}

struct coverage *coverage_set_rank(struct coverages *all, uint32_t pid, uint64_t rank) {
  struct coverage *coverage = map_get(&all->by_pid, pid);
  if (!coverage && (coverage = coverage_of_rank(all, rank)) && !map_add(&all->by_pid, pid, coverage))
    return NULL;
  return coverage;
}

uint64_t covered_time(const struct coverages *all, size_t *ranks) {
  uint64_t sum = *ranks = 0;
  /* A launcher makes calls too, to find the devices, and is no rank. */
  const struct coverage *left_out = all->by_pid.count ? map_get(&all->by_rank, NO_RANK) : NULL;
  for (size_t i = 0; i < all->by_rank.capacity; i++) {
    const struct coverage *coverage = all->by_rank.slots[i].value;
    if (!coverage || !coverage->count || coverage == left_out)
      continue;
    for (size_t span = 0; span < coverage->count; span++)
      sum += coverage->spans[span].covered;
    ++*ranks;
  }
  return sum;
}

void coverages_forget(struct coverages *all) {
  for (size_t i = 0; i < all->by_rank.capacity; i++)
    if (all->by_rank.slots[i].value)
      ((struct coverage *)all->by_rank.slots[i].value)->count = 0;
}

bool coverages_restore(struct coverages *all, const struct stored_span *stored) {
  struct coverage *self = coverage_of_rank(all, stored->owner);
  if (!self || (self->count == self->capacity && !make_room(self)))
    return false;
  if (stored->span.start < stored->span.end)
    self->spans[self->count++] = stored->span;
  return true;
}

static void thin(struct coverage *self, int64_t now) {
  size_t kept = 0;
  for (size_t i = 0; i < self->count; i++)
    if (kept && may_join(&self->spans[kept - 1], &self->spans[i], now) && i + 1 < self->count)
      self->spans[kept - 1] = joined_spans(&self->spans[kept - 1], &self->spans[i]);
    else
      self->spans[kept++] = self->spans[i];
  self->count = kept;
}

struct stored_span *coverages_store(struct coverages *all, int64_t now, size_t *count) {
  struct stored_span *stored = malloc(1);
  *count = 0;
  for (size_t i = 0; stored && i < all->by_rank.capacity; i++) {
    struct coverage *self = all->by_rank.slots[i].value;
    if (!self)
      continue;
    bool has_room = !self->open_calls || cover(self, self->open_since, self->latest);
    thin(self, now);
    struct stored_span *more = has_room ? realloc(stored, (*count + self->count + 1) * sizeof *more) : NULL;
    if (!more)
      free(stored);
    stored = more;
    for (size_t span = 0; stored && span < self->count; span++)
      stored[(*count)++] = (struct stored_span){all->by_rank.slots[i].key, self->spans[span]};
  }
  return stored;
}

static void free_coverage(void *self) {
  free(((struct coverage *)self)->spans);
  free(self);
}

void coverages_free(struct coverages *all) {
  map_free(&all->by_rank, free_coverage);
  map_free(&all->by_pid, NULL);
}
