#include "ticks.h"

#include <sys/resource.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "preload.h"

enum { LONGEST_GAP = 5 }; /* in periods. Chance alone hardly ever leaves a longer one */

static THAPI_THREAD_LOCAL struct {
  int64_t period, corrected;
} thread;

/* In nanoseconds. The kernel gives the thread's exact CPU time, divided in the proportion of its ticks. */
static int64_t user_time_without_ticks(void) {
  struct rusage usage = {0};
  struct timespec ticks = {0};
  syscall(SYS_getrusage, RUSAGE_THREAD, &usage); /* a preloaded wrapper need not be safe in a handler */
  syscall(SYS_clock_gettime, OWN_USER_TICKS, &ticks);
  return (usage.ru_utime.tv_sec - ticks.tv_sec) * INT64_C(1000000000) + usage.ru_utime.tv_usec * 1000 - ticks.tv_nsec;
}

void begin_counting_ticks(int64_t period) {
  thread.corrected = user_time_without_ticks();
  thread.period = period;
}

unsigned corrected_periods(unsigned counted, unsigned *missed) {
  int64_t more = thread.period ? (user_time_without_ticks() - thread.corrected) / thread.period : 0;
  if (more < -(int64_t)counted)
    more = -(int64_t)counted;
  thread.corrected += more * thread.period;
  *missed = more > LONGEST_GAP ? more : 0;
  return counted + more - *missed;
}
