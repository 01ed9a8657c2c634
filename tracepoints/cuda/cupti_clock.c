/* Converts CUPTI's timestamps, which are the time of day, to the trace's clock.
 *
 * CUPTI could be given our clock, but it keeps a clock for good, which would spoil the records of the program's own
 * profiler. */
#include <pthread.h>

#include "tracer.h"

/* In nanoseconds. CUPTI interpolates between readings of its clock, so a step distorts the times around it. */
enum { DRIFT = 20000, STEP = 1000000, AFTERMATH = 1000000000 };

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct cuda_clock known;

static void measure(int64_t *least, int64_t *most) {
  uint64_t before = thapi_now(), theirs = 0;
  cuda_cupti.GetTimestamp(&theirs);
  *least = theirs - thapi_now(), *most = theirs - before;
}

/* The offset stays as it is while it fits, so that commands which follow each other do not overlap. */
struct cuda_clock cuda_read_clock(void) {
  int64_t least, most;
  pthread_mutex_lock(&lock);
  measure(&least, &most);
  int64_t error = known.offset < least ? least - known.offset : known.offset - most;
  if (error > STEP && known.offset)
    known.sound_from = thapi_now() + AFTERMATH;
  for (int i = 0; error > DRIFT && i < 8; i++, measure(&least, &most))
    known.offset = !i || least > known.offset ? least : known.offset;
  struct cuda_clock clock = known;
  pthread_mutex_unlock(&lock);
  return clock;
}
