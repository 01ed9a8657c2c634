/* Chooses the lane for each slice. lanes.h explains why tracks need several. */
#include "lanes.h"

#include <stdlib.h>
#include <string.h>

/* Older spans are merged into one. That can cost a lane, and never a wrong time. */
enum { MOST_SPANS = 4096 };

/* How many spans stay outside the slice, or -1 if it does not fit. */
static ptrdiff_t fit(const struct lane *lane, struct span slice, bool nests) {
  size_t kept = lane->count;
  if (kept && lane->spans[kept - 1].end > slice.end)
    return -1;
  while (nests && kept && lane->spans[kept - 1].start > slice.start)
    kept--;
  if (kept && lane->spans[kept - 1].end > slice.start)
    return -1;
  return nests ? (ptrdiff_t)kept : 0;
}

static bool push(struct lane *lane, struct span slice) {
  if (lane->count == MOST_SPANS) {
    lane->spans[0].end = lane->spans[MOST_SPANS / 2].end;
    lane->count = MOST_SPANS / 2;
    memmove(lane->spans + 1, lane->spans + MOST_SPANS / 2 + 1, (lane->count - 1) * sizeof slice);
  } else if (lane->count == lane->capacity) {
    size_t capacity = lane->capacity ? 2 * lane->capacity : 1;
    struct span *spans = realloc(lane->spans, capacity * sizeof slice);
    if (!spans)
      return false;
    lane->spans = spans;
    lane->capacity = capacity;
  }
  lane->spans[lane->count++] = slice;
  return true;
}

static struct lane *add_lane(struct track *track) {
  struct lane *lanes = realloc(track->lanes, (track->count + 1) * sizeof *lanes);
  if (!lanes)
    return NULL;
  track->lanes = lanes;
  lanes[track->count] = (struct lane){0};
  return &lanes[track->count++];
}

struct lane *track_place(struct track *track, struct span slice, bool nests) {
  for (size_t i = 0;; i++) {
    struct lane *lane = i < track->count ? &track->lanes[i] : add_lane(track);
    if (!lane)
      return NULL;
    ptrdiff_t kept = fit(lane, slice, nests);
    if (kept >= 0) {
      lane->count = kept;
      return push(lane, slice) ? lane : NULL;
    }
  }
}

struct lane *track_first_lane(struct track *track) { return track->count ? track->lanes : add_lane(track); }

void track_free(void *pointer) {
  struct track *track = pointer;
  for (size_t i = 0; i < track->count; i++)
    free(track->lanes[i].spans);
  free(track->lanes);
  free(track);
}
