/* The signal of the CPU timers. It is the one that glibc keeps for pthread_cancel, because glibc lets no program block,
 * catch, ignore or wait for that. So no mask hides a thread from us, and no sigwait or ppoll ever meets a sample. */
#pragma once

#include "preload.h"

enum { TIMER_SIGNAL = 32 };

/* Until the thread's timer is stopped. Zero if it is to run for good. */
extern THAPI_THREAD_LOCAL unsigned samples_left;

/* Ahead of each timer, and again after each pthread_cancel, of which the first installs glibc's handler. That one gets
 * all but our signals. */
void catch_timer_signal(void);

/* An alternate stack may be too small for a signal that the program never expected, or be a variable of a function that
 * returns. Returns true if the handler is no longer to use any, and so must be installed again. */
bool avoid_if_unsafe(const stack_t *alternate);
