/* Makes threads take turns on a stream. stream_turns.h has the interface. */
#include "stream_turns.h"

/* In nanoseconds. The call ahead may be a blocking copy that waits for something which this thread has yet to do. */
#define PATIENCE 200000000

static bool conflict(const struct turn *a, const struct turn *b) {
  bool implicit = a->kind && b->kind && (a->kind == THAPI_LEGACY_STREAM || b->kind == THAPI_LEGACY_STREAM);
  return (a->is_timed || b->is_timed) && a->device == b->device && (a->queue == b->queue || implicit);
}

static bool must_wait(const struct turns *turns, const struct turn *turn) {
  for (const struct turn *ahead = turns->first; ahead != turn; ahead = ahead->next)
    if (!ahead->overdue && conflict(ahead, turn))
      return true;
  return false;
}

static void wait_for_turn(struct turns *turns, const struct turn *turn) {
  struct timespec deadline = thapi_deadline(PATIENCE);
  int cancellation;
  pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancellation);
  while (must_wait(turns, turn) && !pthread_cond_timedwait(&turns->ended, &turns->lock, &deadline))
    continue;
  pthread_setcancelstate(cancellation, NULL);
}

void take_turn(struct turns *turns, struct turn *turn) {
  pthread_mutex_lock(&turns->lock);
  struct turn **last = &turns->first;
  while (*last)
    last = &(*last)->next;
  *last = turn;
  if (must_wait(turns, turn))
    wait_for_turn(turns, turn);
  for (struct turn *ahead = turns->first; ahead != turn; ahead = ahead->next)
    if (conflict(ahead, turn))
      ahead->overdue = ahead->overlapped = turn->overlapped = true;
  pthread_mutex_unlock(&turns->lock);
}

bool end_turn(struct turns *turns, struct turn *turn) {
  pthread_mutex_lock(&turns->lock);
  struct turn **at = &turns->first;
  while (*at && *at != turn) /* a forked child has forgotten it */
    at = &(*at)->next;
  if (*at && (*at = turn->next))
    pthread_cond_broadcast(&turns->ended);
  bool alone = !turn->overlapped;
  pthread_mutex_unlock(&turns->lock);
  return alone;
}
