#include "ticks.h"

#include <sys/syscall.h>
#include <unistd.h>

#include "preload.h"

enum { LONGEST_GAP = 5 }; /* in periods. Chance alone hardly ever leaves a longer one */

enum { OWN_TICKS = -4 }; /* the kernel's CPUCLOCK_PROF, for the calling thread */

static THAPI_THREAD_LOCAL struct {
  int64_t period, corrected;
  int64_t time, ticks, user_ticks; /* when counting began */
} thread;

int64_t time_on(clockid_t clock) {
  struct timespec time = {0};
  syscall(SYS_clock_gettime, clock, &time); /* a preloaded wrapper need not be safe in a handler */
  return time.tv_sec * INT64_C(1000000000) + time.tv_nsec;
}

/* The time that ticks missed is divided like that which they saw. Until they have seen some, it is user time. */
static int64_t user_time_without_ticks(void) {
  int64_t ticks = time_on(OWN_TICKS) - thread.ticks, user_ticks = time_on(OWN_USER_TICKS) - thread.user_ticks;
  double share = (double)(user_ticks + thread.period) / (ticks + thread.period);
  return share * (time_on(CLOCK_THREAD_CPUTIME_ID) - thread.time - ticks);
}

void begin_counting_ticks(int64_t period) {
  thread.time = time_on(CLOCK_THREAD_CPUTIME_ID);
  thread.ticks = time_on(OWN_TICKS);
  thread.user_ticks = time_on(OWN_USER_TICKS);
  thread.corrected = 0;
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
