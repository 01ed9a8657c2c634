/* Computes a span's self time: its duration, less that of the spans inside it on its thread. Spans come in order of
 * their ends, so this is the part of the span that no earlier one overlaps. */
#pragma once

#include "../hash.h"
#include "../spans.h"

struct self_timer {
  struct map threads;
  /* A span that is still to come may have begun at any time, so nothing can be forgotten: under `-m timing`
   * nothing announces it. The older intervals go to this file, which keeps memory flat. */
  int file;
  int64_t file_size;
  int64_t restored_until; /* a span from before this may have come too late for its cut, and then stands alone */
};

/* Needs start < end. Returns 0, EDOM for a span that ends before an earlier one of its thread, or an errno. */
int self_time_add(struct self_timer *, uint64_t thread, int64_t start, int64_t end, int64_t *self_time);

/* Removes a thread's latest intervals, as many as a cut may join. None is joined across the start of a span that is
 * still open: `open` has those in order. Returns 0, ENOENT if the thread has none left, or an errno. */
int self_time_take(struct self_timer *, uint64_t thread, int64_t now, const int64_t *open, size_t open_count,
                   struct span *taken);
int self_time_restore(struct self_timer *, const struct stored_span *);

void self_time_free(struct self_timer *);
