/* A timer counts the ticks that find its thread running. Where threads share a CPU and give it up between ticks, some
 * get too many and some too few. These compare the calling thread's ticks with its user time. All change errno. */
#pragma once

#include <stdint.h>
#include <time.h>

enum { OWN_USER_TICKS = -3 }; /* the kernel's CPUCLOCK_VIRT, for the calling thread */

/* In nanoseconds. Safe in a signal handler. */
int64_t time_on(clockid_t clock);

void begin_counting_ticks(int64_t period);

/* Returns how many periods a sample stands for, given those that the timer has counted. It may be none. Sets `missed`
 * to the periods of a gap that is too long to blame on one sample. */
unsigned corrected_periods(unsigned counted, unsigned *missed);
