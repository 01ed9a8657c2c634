/* Holds the tracers' process-wide state (the lock, the clock and command ids), and keeps it valid across fork. */
#include <errno.h>
#include <lttng/ust-fork.h>
#include <pthread.h>
#include <signal.h>
#include <time.h>

#include "regions.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

void thapi_lock(void) { pthread_mutex_lock(&lock); }

void thapi_unlock(void) { pthread_mutex_unlock(&lock); }

static uint64_t next_command_id;

uint64_t thapi_new_command_ids(uint64_t count) {
  return __atomic_fetch_add(&next_command_id, count * THAPI_ID_STEP, __ATOMIC_RELAXED) | thapi_thread.silent;
}

uint64_t thapi_now(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * UINT64_C(1000000000) + now.tv_nsec;
}

/* No command is issued in under two nanoseconds, so ids that start at the time of day never catch up
 * with those of a later program under the same pid. */
static void restart_command_ids(void) { next_command_id = thapi_now() / THAPI_ID_STEP * THAPI_ID_STEP; }

bool thapi_start_thread(void *(*run)(void *), void *argument) {
  sigset_t all, before;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  pthread_t thread;
  bool started = !pthread_create(&thread, NULL, run, argument);
  if (started)
    pthread_detach(thread);
  pthread_sigmask(SIG_SETMASK, &before, NULL);
  return started;
}

static uint32_t upper_layers;

void thapi_note_layers_above(uint32_t own_bit) {
  __atomic_fetch_or(&upper_layers, thapi_thread.inside & ~own_bit, __ATOMIC_RELAXED);
}

bool thapi_runs_on_traced_api(uint32_t own_bit) { return __atomic_load_n(&upper_layers, __ATOMIC_RELAXED) & own_bit; }

/* Without LTTng's fork hooks a child would go on writing under its parent's pid. */
static __thread sigset_t mask_before_fork;

static void before_fork(void) {
  thapi_lock();
  lttng_ust_before_fork(&mask_before_fork);
}

static void after_fork_in_parent(void) {
  int saved_errno = errno;
  thapi_unlock();
  lttng_ust_after_fork_parent(&mask_before_fork);
  errno = saved_errno;
}

static void after_fork_in_child(void) {
  int saved_errno = errno;
  thapi_unlock();
  restart_command_ids();
  thapi_thread.runs_lttng = true;
  lttng_ust_after_fork_child(&mask_before_fork);
  thapi_thread.runs_lttng = false;
  announce_process();
  forget_regions_in_child();
  errno = saved_errno;
}

__attribute__((constructor)) static void start(void) {
  restart_command_ids();
  pthread_atfork(before_fork, after_fork_in_parent, after_fork_in_child);
}
