/* Asks a profiling library for its records: periodically, after the program's waits, and at exit. */
#include <errno.h>
#include <time.h>
#include <unistd.h>

#include "activity_state.h"

/* In nanoseconds. */
#define PERIOD 100000000
#define FLUSH_CREDIT 20000000  /* what flushes after waits may take beyond their share */
#define EXIT_LIMIT 5000000000u /* the exiting thread may hold a lock that the flush needs */
enum { SHARE = 100 };

static struct thapi_activities *all;

static bool wait_for(sem_t *semaphore, uint64_t nanoseconds) {
  struct timespec deadline = thapi_deadline(nanoseconds);
  while (sem_timedwait(semaphore, &deadline))
    if (errno != EINTR)
      return false;
  return true;
}

/* Under `flushing`. */
static void flush(struct thapi_activities *self, bool last) {
  if (self->flushed_last)
    return;
  self->flushed_last = last;
  uint64_t horizon = self->source.flush(last);
  if (last) {
    thapi_activities_refuse_commands(self);
    close_all_commands(self);
  } else {
    close_finished_commands(self, horizon);
  }
}

/* Returns whether more flushes may follow. */
static bool lock_and_flush(struct thapi_activities *self, bool last) {
  pthread_mutex_lock(&self->flushing);
  flush(self, last);
  last = self->flushed_last;
  pthread_mutex_unlock(&self->flushing);
  return !last;
}

static void *flush_by_the_clock(void *argument) {
  struct thapi_activities *self = argument;
  thapi_thread.inside = self->source.api_bit;
  while (lock_and_flush(self, wait_for(&self->exit_begun, PERIOD)))
    continue;
  sem_post(&self->exit_done);
  return NULL;
}

void thapi_activities_after_wait(struct thapi_activities *self) {
  if (!count_open_commands(self) || self->pid != getpid())
    return;
  uint64_t began = thapi_now(), earliest = __atomic_load_n(&self->next_free_flush, __ATOMIC_RELAXED);
  if (earliest > began + (uint64_t)FLUSH_CREDIT * SHARE)
    return;
  struct timespec deadline = thapi_deadline(FLUSH_CREDIT);
  if (pthread_mutex_timedlock(&self->flushing, &deadline))
    return;
  flush(self, false);
  earliest = (earliest > began ? earliest : began) + (thapi_now() - began) * SHARE;
  __atomic_store_n(&self->next_free_flush, earliest, __ATOMIC_RELAXED);
  pthread_mutex_unlock(&self->flushing);
}

void thapi_activities_flush(struct thapi_activities *self) { lock_and_flush(self, false); }

void thapi_activities_refuse_commands(struct thapi_activities *self) {
  __atomic_store_n(&self->stopped, true, __ATOMIC_RELEASE);
}

void thapi_activities_stop(struct thapi_activities *self) { lock_and_flush(self, true); }

/* The flush is left to our thread, so this is safe in a signal handler and after vfork. */
static void flush_at_exit(void) {
  int saved_errno = errno;
  for (struct thapi_activities *self = __atomic_load_n(&all, __ATOMIC_ACQUIRE); self; self = self->next)
    if (self->pid == getpid() && !__atomic_exchange_n(&self->exiting, true, __ATOMIC_ACQ_REL)) {
      sem_post(&self->exit_begun);
      wait_for(&self->exit_done, EXIT_LIMIT);
    }
  errno = saved_errno;
}

/* The library does not survive a fork, and the parent writes its own commands' times. */
static void stop_in_child(void) {
  for (struct thapi_activities *self = all; self; self = self->next)
    *self = (struct thapi_activities){.next = self->next,
                                      .source = self->source,
                                      .stopped = true,
                                      .flushed_last = true,
                                      .lock = PTHREAD_MUTEX_INITIALIZER,
                                      .flushing = PTHREAD_MUTEX_INITIALIZER};
}

__attribute__((constructor)) static void start(void) { pthread_atfork(NULL, NULL, stop_in_child); }

struct thapi_activities *thapi_activities_start(const struct thapi_activity_source *source) {
  struct thapi_activities *self = malloc(sizeof *self);
  if (!self)
    return NULL;
  *self = (struct thapi_activities){
      .source = *source, .lock = PTHREAD_MUTEX_INITIALIZER, .flushing = PTHREAD_MUTEX_INITIALIZER, .pid = getpid()};
  sem_init(&self->exit_begun, 0, 0);
  sem_init(&self->exit_done, 0, 0);
  if (!thapi_start_thread(flush_by_the_clock, self))
    return free(self), NULL;
  thapi_lock();
  self->next = all;
  __atomic_store_n(&all, self, __ATOMIC_RELEASE);
  thapi_unlock();
  atexit(flush_at_exit);
  at_quick_exit(flush_at_exit);
  __atomic_store_n(&thapi_before_exit, flush_at_exit, __ATOMIC_RELEASE);
  return self;
}
