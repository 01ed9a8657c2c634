/* Chooses the lane for each slice. lanes.h explains why tracks need several. */
#include "lanes.h"

#include <stdlib.h>
#include <string.h>

/* Older spans are merged into one. That can cost a lane, and never a wrong time. */
enum { MOST_SPANS = 4096 };

/* Each of these first lanes is tried. The others are a heap, and only the one that ends first is tried. */
enum { SEARCHED = 32 };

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
  if (track->count == track->capacity) {
    size_t capacity = track->capacity ? 2 * track->capacity : 1;
    struct lane *lanes = realloc(track->lanes, capacity * sizeof *lanes);
    if (!lanes)
      return NULL;
    track->lanes = lanes;
    track->capacity = capacity;
  }
  track->lanes[track->count] = (struct lane){0};
  return &track->lanes[track->count++];
}

static int64_t end_of(const struct lane *lane) { return lane->spans[lane->count - 1].end; }

/* Moves a lane whose end has changed to its place in the heap, and returns that. */
static struct lane *sift(struct lane *heap, size_t count, size_t at) {
  struct lane moved = heap[at];
  for (; at && end_of(&heap[(at - 1) / 2]) > end_of(&moved); at = (at - 1) / 2)
    heap[at] = heap[(at - 1) / 2];
  for (size_t child; (child = 2 * at + 1) < count; at = child) {
    child += child + 1 < count && end_of(&heap[child + 1]) < end_of(&heap[child]);
    if (end_of(&heap[child]) >= end_of(&moved))
      break;
    heap[at] = heap[child];
  }
  heap[at] = moved;
  return &heap[at];
}

struct lane *track_place(struct track *track, struct span slice, bool nests) {
  struct lane *lane = NULL;
  for (size_t i = 0; !lane && i < track->count && i <= SEARCHED; i++) {
    ptrdiff_t kept = fit(&track->lanes[i], slice, nests);
    if (kept >= 0)
      (lane = &track->lanes[i])->count = kept;
  }
  if (!lane && !(lane = add_lane(track)))
    return NULL;
  if (!push(lane, slice)) {
    track->count -= !lane->spans; /* a new lane must not stay empty */
    return NULL;
  }
  size_t at = lane - track->lanes;
  return at < SEARCHED ? lane : sift(track->lanes + SEARCHED, track->count - SEARCHED, at - SEARCHED);
}

struct lane *track_first_lane(struct track *track) { return track->count ? track->lanes : add_lane(track); }

void track_free(void *pointer) {
  struct track *track = pointer;
  for (size_t i = 0; i < track->count; i++)
    free(track->lanes[i].spans);
  free(track->lanes);
  free(track);
}
