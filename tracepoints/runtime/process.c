/* Holds the tracers' process-wide state (the lock, the clock and command ids), and keeps it valid across fork. */
#include <errno.h>
#include <lttng/ust-fork.h>
#include <pthread.h>
#include <signal.h>
#include <sys/mman.h>
#include <time.h>

#include "polls.h"
#include "regions.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

/* The program's own fork handlers may make calls while ours hold the lock. */
void thapi_lock(void) {
  thapi_thread.busy++;
  if (!thapi_thread.is_forking)
    pthread_mutex_lock(&lock);
}

void thapi_unlock(void) {
  if (!thapi_thread.is_forking)
    pthread_mutex_unlock(&lock);
  thapi_thread.busy--;
}

uint32_t (*thapi_capture_stack)(void);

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
  thapi_thread.is_forking = true;
  thapi_thread.busy--;
}

static void end_fork(void) {
  thapi_thread.is_forking = false;
  pthread_mutex_unlock(&lock);
}

static void after_fork_in_parent(void) {
  int saved_errno = errno;
  end_fork();
  lttng_ust_after_fork_parent(&mask_before_fork);
  errno = saved_errno;
}

/* A signal that has no handler may end the child while it waits for the daemon. */
static void restart_lttng(void *unused) {
  (void)unused;
  sigset_t mask = mask_before_fork;
  thapi_add_handled_signals(&mask);
  thapi_thread.runs_lttng = true;
  lttng_ust_after_fork_child(&mask);
  thapi_thread.runs_lttng = false;
  announce_process();
}

static void after_fork_in_child(void) {
  if (!thapi_thread.is_forking) /* an earlier handler has made a call */
    return;
  int saved_errno = errno;
  forget_polls_in_child();
  *thapi_knows_process = true;
  end_fork();
  restart_command_ids();
  thapi_on_own_stack(restart_lttng, NULL);
  pthread_sigmask(SIG_SETMASK, &mask_before_fork, NULL);
  forget_regions_in_child();
  errno = saved_errno;
}

bool *thapi_knows_process = &(bool){true};

void thapi_catch_up_with_fork(void) {
  if (__atomic_exchange_n(thapi_knows_process, true, __ATOMIC_RELAXED))
    return;
  if (!thapi_thread.is_forking) {
    lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    before_fork();
  }
  after_fork_in_child();
}

__attribute__((constructor)) static void start(void) {
  restart_command_ids();
  bool *page = mmap(NULL, sizeof *page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (page != MAP_FAILED) {
    madvise(page, sizeof *page, MADV_WIPEONFORK);
    *(thapi_knows_process = page) = true;
  }
  pthread_atfork(before_fork, after_fork_in_parent, after_fork_in_child);
  __atomic_store_n(&thapi_handles_forks, true, __ATOMIC_RELEASE);
}
